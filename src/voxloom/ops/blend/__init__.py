"""Weighted sums of a few rows each, and their adjoint: the arithmetic of point-voxel exchange."""
