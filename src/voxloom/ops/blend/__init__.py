"""Weighted sums of a few rows each, and their adjoint: the arithmetic of point-voxel exchange."""

from voxloom.ops.blend.function import Blend

__all__ = ["Blend"]
