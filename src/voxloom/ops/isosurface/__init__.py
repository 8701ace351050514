"""Marching cubes, on dense arrays and on sparse blocks."""

from voxloom.ops.isosurface.blocks import SIDE, BlockSurface, mesh_blocks
from voxloom.ops.isosurface.function import marching_cubes

__all__ = ["SIDE", "BlockSurface", "marching_cubes", "mesh_blocks"]
