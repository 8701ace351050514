"""The passes over points in plain NumPy and SciPy. Cell (0, 0) has its corner at `origin`, and images are (W, H)."""

import numpy as np
from scipy import ndimage


def bounds(xy: np.ndarray) -> np.ndarray:
    """(2, 2) the lowest and the highest x and y."""
    return np.array([xy[:, :2].min(axis=0), xy[:, :2].max(axis=0)])


def cells(xy: np.ndarray, origin: np.ndarray, cell: float, rows: int) -> np.ndarray:
    """(N,) flat indices into an image of so many rows."""
    return ((xy[:, :2] - origin) / cell).astype(np.int64) @ [rows, 1]


def lowest(cells: np.ndarray, heights: np.ndarray, count: int) -> np.ndarray:
    """(count,) the last of the lowest points in each cell, or -1."""
    chosen = np.full(count, -1)
    order = np.argsort(-heights, kind="stable")
    chosen[cells[order]] = order
    return chosen


def sample(image: np.ndarray, xy: np.ndarray, origin: np.ndarray, cell: float) -> np.ndarray:
    """(N,) bilinear between the cells' centres, and level beyond the outermost."""
    return ndimage.map_coordinates(image, (xy[:, :2] - origin).T / cell - 0.5, np.float64, order=1, mode="nearest")


def heights_above(
    smooth: np.ndarray, stepped: np.ndarray, xy: np.ndarray, z: np.ndarray, origin: np.ndarray, cell: float
) -> np.ndarray:
    """(N, S + T) float32 above (W, H, S) bilinear surfaces, and (W, H, T) that are level in each cell."""
    bilinear = [sample(smooth[..., layer], xy, origin, cell) for layer in range(smooth.shape[2])]
    level = stepped.reshape(-1, stepped.shape[2])[cells(xy, origin, cell, stepped.shape[1])]
    return (z[:, None] - np.column_stack([*bilinear, level])).astype(np.float32)
