"""Truncated signed distances in sparse blocks of 8x8x8 voxels, which depth images update."""
