"""Weighted farthest-point sampling."""

from voxloom.ops.farthest.function import farthest_points

__all__ = ["farthest_points"]
