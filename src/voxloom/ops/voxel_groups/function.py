"""Grouping points, on whichever implementation suits the tensor."""

from typing import NamedTuple

from torch import Tensor

from voxloom.ops.voxel_groups import cpu, reference


class VoxelGroups(NamedTuple):
    points: Tensor
    """(M, most points, F) float32, padded with zeros."""
    cells: Tensor
    """(M, D) int32, last axis first."""
    counts: Tensor
    """(M,) int32."""
    voxel_of_point: Tensor
    """(N,) int64, or -1."""


def group_points(points: Tensor, low: Tensor, size: Tensor, grid: Tensor, most: tuple[int, int]) -> VoxelGroups:
    """Voxels come in the order of their first points.

    Args:
        points: (N, F), whose first D columns are positions.
        low: (D,) float32 corner of the grid.
        size: (D,) float32 edges of a voxel.
        grid: (D,) int64 voxels along each axis.
        most: How many voxels are kept, and how many points in each.
    """
    tuned = points.is_cpu and points.dtype == size.dtype and len(grid) == 3 and float(grid.double().prod()) < 2**62
    return VoxelGroups(*(cpu if tuned else reference).group_points(points, low, size, grid, *most))
