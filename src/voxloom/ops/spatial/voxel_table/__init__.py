"""A table of voxels that grows as points arrive."""
