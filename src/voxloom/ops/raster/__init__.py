"""The depth image of a mesh."""

from voxloom.ops.raster.function import rasterize

__all__ = ["rasterize"]
