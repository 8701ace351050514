"""It runs on one thread, so that every sum has a fixed order."""

import math

import numpy as np

from voxloom.ops.runtime import kernel
from voxloom.ops.voxel_sums.reference import KEPT, MOVING, OFFSET, RAY, VALUES


@kernel
def add_points(
    sums: np.ndarray,
    rows: np.ndarray,
    cells: np.ndarray,
    viewpoint: np.ndarray,
    values: np.ndarray,
    labels: np.ndarray,
    moving: np.ndarray,
) -> None:
    """Add points to their voxels, in place.

    Args:
        sums: (M, 8 + C + classes) float32.
        rows: (N,) each point's row there. A negative one is left out.
        cells: (N, 3) the points, in voxels.
        viewpoint: (3,) where they were seen from, likewise.
        values: (N, C) float32.
        labels: (N,) the class that each votes for, or -1.
        moving: (N,) bool: points that are only counted.
    """
    for i in range(len(rows)):
        row = rows[i]
        if row < 0:
            continue
        if moving[i]:
            sums[row, MOVING] += 1
            continue
        x, y, z = viewpoint[0] - cells[i, 0], viewpoint[1] - cells[i, 1], viewpoint[2] - cells[i, 2]
        scale = 1 / (math.sqrt(x * x + y * y + z * z) + 1e-30)
        sums[row, KEPT] += 1
        for axis in range(3):
            sums[row, OFFSET + axis] += cells[i, axis] - np.floor(cells[i, axis])
            sums[row, RAY + axis] += scale * (viewpoint[axis] - cells[i, axis])
        for column in range(values.shape[1]):
            sums[row, VALUES + column] += values[i, column]
        if labels[i] >= 0:
            sums[row, VALUES + values.shape[1] + labels[i]] += 1
