"""Voxel-cloud connectivity segmentation (VCCS; Papon et al., 2013)."""
