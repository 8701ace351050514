"""The passes over points, each as one loop. `reference` says what they compute."""

import numpy as np

from voxloom.ops.runtime import kernel


@kernel
def bounds(xy: np.ndarray) -> np.ndarray:
    west, south, east, north = np.inf, np.inf, -np.inf, -np.inf
    for i in range(len(xy)):
        west, east = min(west, xy[i, 0]), max(east, xy[i, 0])
        south, north = min(south, xy[i, 1]), max(north, xy[i, 1])
    out = np.empty((2, 2))
    out[0, 0], out[0, 1], out[1, 0], out[1, 1] = west, south, east, north
    return out


@kernel
def cells(xy: np.ndarray, origin: np.ndarray, cell: float, rows: int) -> np.ndarray:
    out = np.empty(len(xy), np.int64)
    for i in range(len(xy)):
        out[i] = int((xy[i, 0] - origin[0]) / cell) * rows + int((xy[i, 1] - origin[1]) / cell)
    return out


@kernel(boundscheck=True)
def lowest(cells: np.ndarray, heights: np.ndarray, count: int) -> np.ndarray:
    chosen, floor = np.full(count, -1), np.full(count, np.inf)
    for i in range(len(cells)):
        if heights[i] <= floor[cells[i]]:
            chosen[cells[i]], floor[cells[i]] = i, heights[i]
    return chosen


@kernel(inline="always")
def _between(place: float, count: int) -> tuple[int, int, float]:
    """The cells whose centres lie on either side of a place, in cells, and the weight of the second."""
    centred = min(place - 0.5, count - 1.0) if place > 0.5 else 0.0
    first = int(centred)
    return first, min(first + 1, count - 1), centred - first


@kernel
def sample(image: np.ndarray, xy: np.ndarray, origin: np.ndarray, cell: float) -> np.ndarray:
    out = np.empty(len(xy))
    for i in range(len(xy)):
        west, east, across = _between((xy[i, 0] - origin[0]) / cell, image.shape[0])
        south, north, up = _between((xy[i, 1] - origin[1]) / cell, image.shape[1])
        left = image[west, south] + up * (image[west, north] - image[west, south])
        right = image[east, south] + up * (image[east, north] - image[east, south])
        out[i] = left + across * (right - left)
    return out


@kernel
def heights_above(
    smooth: np.ndarray, stepped: np.ndarray, xy: np.ndarray, z: np.ndarray, origin: np.ndarray, cell: float
) -> np.ndarray:
    columns, rows, layers = smooth.shape
    out = np.empty((len(xy), layers + stepped.shape[2]), np.float32)
    for i in range(len(xy)):
        x, y = (xy[i, 0] - origin[0]) / cell, (xy[i, 1] - origin[1]) / cell
        west, east, across = _between(x, columns)
        south, north, up = _between(y, rows)
        for k in range(layers):
            left = smooth[west, south, k] + up * (smooth[west, north, k] - smooth[west, south, k])
            right = smooth[east, south, k] + up * (smooth[east, north, k] - smooth[east, south, k])
            out[i, k] = z[i] - (left + across * (right - left))
        column, row = min(max(int(x), 0), columns - 1), min(max(int(y), 0), rows - 1)
        for k in range(stepped.shape[2]):
            out[i, layers + k] = z[i] - stepped[column, row, k]
    return out
