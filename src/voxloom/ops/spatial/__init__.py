"""Spatial indices and local geometry: the k-d tree, the voxel hash, normals, and the scale of a cloud.

What needs torch loads on first use, so that code on NumPy arrays alone starts without it.
"""

from typing import TYPE_CHECKING

from voxloom.lazy import exports
from voxloom.ops.spatial.kd_tree.cpu import Tree
from voxloom.ops.spatial.surface.cpu import cell_means, fit_planes, gicp_equations
from voxloom.ops.spatial.surface_cues.function import surface_cues
from voxloom.ops.spatial.voxel_table.cpu import VoxelTable, add_rows

if TYPE_CHECKING:
    from voxloom.ops.spatial import keys
    from voxloom.ops.spatial.kd_tree.function import nearest
    from voxloom.ops.spatial.keys import Box, argsort, distinct_cells
    from voxloom.ops.spatial.scale import point_spacing, voxel_size_holding, without_strays
    from voxloom.ops.spatial.voxelization import Voxelization, batch_indices, voxelize

__getattr__ = exports(
    __name__,
    {
        "keys": "",
        "nearest": "kd_tree.function",
        **dict.fromkeys(("Box", "argsort", "distinct_cells"), "keys"),
        **dict.fromkeys(("point_spacing", "voxel_size_holding", "without_strays"), "scale"),
        **dict.fromkeys(("Voxelization", "batch_indices", "voxelize"), "voxelization"),
    },
)[0]

__all__ = [
    "Box",
    "Tree",
    "VoxelTable",
    "Voxelization",
    "add_rows",
    "argsort",
    "batch_indices",
    "cell_means",
    "distinct_cells",
    "fit_planes",
    "gicp_equations",
    "keys",
    "nearest",
    "point_spacing",
    "surface_cues",
    "voxel_size_holding",
    "voxelize",
    "without_strays",
]
