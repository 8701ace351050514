"""Matching an image against its neighbours: on planes, patch by patch, and depth against depth."""

from voxloom.ops.plane_sweep.consistency import count_agreement
from voxloom.ops.plane_sweep.function import match_planes
from voxloom.ops.plane_sweep.lanes import LANES
from voxloom.ops.plane_sweep.patches import search_patches
from voxloom.ops.plane_sweep.reference import PATCH, SEARCH, Planes

__all__ = ["LANES", "PATCH", "SEARCH", "Planes", "count_agreement", "match_planes", "search_patches"]
