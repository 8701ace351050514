"""Trilinear look-ups in a stack of feature grids, hashed or dense."""

from voxloom.ops.hash_grid.function import encode, expand, head
from voxloom.ops.hash_grid.levels import plane_levels, volume_levels

__all__ = ["encode", "expand", "head", "plane_levels", "volume_levels"]
