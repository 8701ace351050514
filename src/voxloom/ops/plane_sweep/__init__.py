"""Matching an image against its neighbours on planes of constant depth, and smoothing the costs."""

from voxloom.ops.plane_sweep.function import match_planes
from voxloom.ops.plane_sweep.reference import Planes

__all__ = ["Planes", "match_planes"]
