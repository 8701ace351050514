"""Voxel-cloud connectivity segmentation (VCCS; Papon et al., 2013)."""

from voxloom.ops.supervoxels.function import supervoxels

__all__ = ["supervoxels"]
