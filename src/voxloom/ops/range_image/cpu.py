"""Range images over float64 points. No result depends on the number of threads."""

import math

import numpy as np

from voxloom.ops.range_image.reference import GAP
from voxloom.ops.runtime import kernel, parallel_for


def range_bounds(xyz: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """(rows, columns, 2) the nearest and the farthest return among the rays that surround each pixel.

    Those are the rays in it and beside it, and in the first row above and the first below that have any. A pixel is
    unknown, with both bounds zero, if it has no such row, or does not lie strictly within the rows that were seen.
    `xyz` is (N, 3), in the scanner's frame with Z up, and ranges are in its unit.
    """
    rays, bounds = np.zeros((2, rows, columns, 2), np.float32)
    low, high = _project_returns(np.require(xyz, np.float64, ["C", "W"]), rays)
    parallel_for(_bound_between_beams, max(0, high - low - 1), low + 1, rays, bounds, grain=32)
    return bounds.copy()


def count_sightings(xyz: np.ndarray, pose: np.ndarray, bounds: np.ndarray, margin: float, counts: np.ndarray) -> None:
    """Add one to `counts[:, 0]` where every ray passed a point by `margin`, and to `[:, 1]` where some ended at it.

    `pose` takes the (N, 3) points into the frame of the range image.
    """
    parallel_for(_count_sightings, len(xyz), xyz, np.ascontiguousarray(pose), bounds, float(margin), counts, grain=8192)


@kernel(inline="always")
def _pixel(x: float, y: float, z: float, rows: int, columns: int) -> tuple[int, int, float]:
    distance = math.sqrt(x * x + y * y + z * z)
    row = min(int((z / (distance + 1e-300) + 1) * (rows / 2)), rows - 1)
    column = int((2 + math.copysign(1 - x / (abs(x) + abs(y) + 1e-300), y)) * (columns / 4))
    return row, column if column < columns else 0, distance


@kernel
def _project_returns(xyz: np.ndarray, rays: np.ndarray) -> tuple[int, int]:
    """Bound each return's pixel and the two beside it. Returns the lowest and the highest row that were hit."""
    rows, columns = rays.shape[:2]
    low, high = rows, -1
    for i in range(len(xyz)):
        row, middle, distance = _pixel(xyz[i, 0], xyz[i, 1], xyz[i, 2], rows, columns)
        low, high = min(low, row), max(high, row)
        for column in (middle - 1, middle, middle + 1 if middle + 1 < columns else 0):
            near, far = rays[row, column, 0], rays[row, column, 1]
            rays[row, column, 0], rays[row, column, 1] = min(near, distance) if far else distance, max(far, distance)
    return low, high


@kernel
def _bound_between_beams(start: int, stop: int, first: int, rays: np.ndarray, bounds: np.ndarray) -> None:
    for row in range(first + start, first + stop):
        for column in range(rays.shape[1]):
            far, found = rays[row, column, 1], False
            near = rays[row, column, 0] if far else np.inf
            for step in (-1, 1):
                for other in range(row + step, max(-1, min(row + step * (GAP + 1), len(rays))), step):
                    if rays[other, column, 1]:
                        near, far, found = min(near, rays[other, column, 0]), max(far, rays[other, column, 1]), True
                        break
            if found:
                bounds[row, column, 0], bounds[row, column, 1] = near, far


@kernel
def _count_sightings(
    start: int, stop: int, xyz: np.ndarray, pose: np.ndarray, bounds: np.ndarray, margin: float, counts: np.ndarray
) -> None:
    for i in range(start, stop):
        x = pose[0, 0] * xyz[i, 0] + pose[0, 1] * xyz[i, 1] + pose[0, 2] * xyz[i, 2] + pose[0, 3]
        y = pose[1, 0] * xyz[i, 0] + pose[1, 1] * xyz[i, 1] + pose[1, 2] * xyz[i, 2] + pose[1, 3]
        z = pose[2, 0] * xyz[i, 0] + pose[2, 1] * xyz[i, 1] + pose[2, 2] * xyz[i, 2] + pose[2, 3]
        row, column, distance = _pixel(x, y, z, bounds.shape[0], bounds.shape[1])
        near, far = bounds[row, column, 0], bounds[row, column, 1]
        if distance + margin < near:
            counts[i, 0] += 1
        elif far > 0 and distance - margin < far:
            counts[i, 1] += 1
