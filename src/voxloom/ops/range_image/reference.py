"""Range images in plain NumPy, with no trigonometry.

Rows divide the sine of the elevation evenly, and columns the outline of the square |x| + |y| = 1.
"""

import numpy as np

GAP = 4
"""How many rows away the next beam may be."""


def range_bounds(xyz: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """See `cpu.range_bounds`."""
    row, column, ranges = _pixels(xyz, rows, columns)
    bounds = np.zeros((rows, columns, 2), np.float32)
    for r, c in np.ndindex(rows, columns):
        beside = (column - c + 1) % columns <= 2
        steps = row[beside] - r
        above, below = steps[(steps > 0) & (steps <= GAP)], steps[(steps < 0) & (steps >= -GAP)]
        if len(above) + len(below) and row.min() < r < row.max():
            around = ranges[beside][np.isin(steps, [0, above.min(initial=GAP), below.max(initial=-GAP)])]
            bounds[r, c] = around.min(), around.max()
    return bounds


def count_sightings(xyz: np.ndarray, pose: np.ndarray, bounds: np.ndarray, margin: float, counts: np.ndarray) -> None:
    """See `cpu.count_sightings`."""
    row, column, ranges = _pixels(xyz @ pose[:3, :3].T + pose[:3, 3], *bounds.shape[:2])
    near, far = bounds[row, column].T
    counts[:, 0] += ranges + margin < near
    counts[:, 1] += (ranges + margin >= near) & (ranges - margin < far) & (far > 0)


def _pixels(xyz: np.ndarray, rows: int, columns: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    ranges = np.linalg.norm(xyz, axis=1)
    row = np.minimum((xyz[:, 2] / (ranges + 1e-300) + 1) * (rows / 2), rows - 1).astype(int)
    along = 1 - xyz[:, 0] / (np.abs(xyz[:, :2]).sum(axis=1) + 1e-300)
    column = ((2 + np.copysign(along, xyz[:, 1])) * (columns / 4)).astype(int) % columns
    return row, column, ranges
