"""Kernel maps: which input cell meets which output cell under each offset of a kernel."""

from voxloom.ops.kernel_map.build import build_map, rows_around, strided_map, submanifold_map
from voxloom.ops.kernel_map.pairs import KernelMap, identity_map
from voxloom.ops.kernel_map.sites import box_of, coarsen, reached_sites, repeated_rows, sorted_sites
from voxloom.ops.kernel_map.window import Triple, Window

__all__ = [
    "KernelMap",
    "Triple",
    "Window",
    "box_of",
    "build_map",
    "coarsen",
    "identity_map",
    "reached_sites",
    "repeated_rows",
    "rows_around",
    "sorted_sites",
    "strided_map",
    "submanifold_map",
]
