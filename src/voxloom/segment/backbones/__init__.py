"""The networks that label voxels."""
