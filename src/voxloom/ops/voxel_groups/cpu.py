"""Grouping points through the voxel hash, in two passes."""

import numpy as np
import torch
from torch import Tensor

from voxloom.ops.runtime import kernel
from voxloom.ops.spatial import VoxelTable


def group_points(
    points: Tensor, low: Tensor, size: Tensor, grid: Tensor, most_voxels: int, most_points: int
) -> tuple[Tensor, ...]:
    """See `reference.group_points`. The points are float32, with three axes."""
    rows, shape = points.detach().contiguous().numpy(), grid.numpy()
    keys = _keys(rows, low.numpy(), size.numpy(), shape)
    table = VoxelTable(1.0, len(keys))
    voxel_of_point = table.rows_of_keys(keys.copy())
    count = min(len(table), most_voxels)
    groups = np.zeros((count, most_points, rows.shape[1]), np.float32)
    cells, counts = np.empty((count, 3), np.int32), np.zeros(count, np.int32)
    _fill(rows, keys, shape, voxel_of_point, groups, cells, counts)
    return tuple(map(torch.from_numpy, (groups, cells, counts, voxel_of_point)))


@kernel
def _keys(points: np.ndarray, low: np.ndarray, size: np.ndarray, grid: np.ndarray) -> np.ndarray:
    keys = np.empty(len(points), np.int64)
    for i in range(len(points)):
        x = (points[i, 0] - low[0]) / size[0]
        y = (points[i, 1] - low[1]) / size[1]
        z = (points[i, 2] - low[2]) / size[2]
        inside = (x >= 0) & (x < grid[0]) & (y >= 0) & (y < grid[1]) & (z >= 0) & (z < grid[2])
        keys[i] = (int(z) * grid[1] + int(y)) * grid[0] + int(x) if inside else -1
    return keys


@kernel
def _fill(
    points: np.ndarray,
    keys: np.ndarray,
    grid: np.ndarray,
    voxel_of_point: np.ndarray,
    groups: np.ndarray,
    cells: np.ndarray,
    counts: np.ndarray,
) -> None:
    for i in range(len(points)):
        voxel = voxel_of_point[i]
        if not 0 <= voxel < len(counts):
            voxel_of_point[i] = -1
            continue
        slot = counts[voxel]
        if slot == 0:
            row, x = divmod(keys[i], grid[0])
            z, y = divmod(row, grid[1])
            cells[voxel, 0], cells[voxel, 1], cells[voxel, 2] = z, y, x
        if slot < groups.shape[1]:
            for column in range(points.shape[1]):
                groups[voxel, slot, column] = points[i, column]
            counts[voxel] = slot + 1
