"""The sums in plain NumPy."""

import numpy as np

KEPT, MOVING, OFFSET, RAY, VALUES = 0, 1, 2, 5, 8
"""Where the columns of a voxel's sums begin: two counts, the place within it, the unit vector towards the sensor, the
points' own values, and after those a vote for each class."""


def add_points(
    sums: np.ndarray,
    rows: np.ndarray,
    cells: np.ndarray,
    viewpoint: np.ndarray,
    values: np.ndarray,
    labels: np.ndarray,
    moving: np.ndarray,
) -> None:
    """See `cpu.add_points`."""
    rays, votes = viewpoint - cells, labels[:, None] == np.arange(sums.shape[1] - VALUES - values.shape[1])
    rays /= np.linalg.norm(rays, axis=1, keepdims=True) + 1e-30
    each = np.c_[np.ones(len(rows)), np.zeros(len(rows)), cells - np.floor(cells), rays, values, votes]
    each[moving] = np.eye(sums.shape[1])[MOVING]
    np.add.at(sums, rows[rows >= 0], each[rows >= 0])
