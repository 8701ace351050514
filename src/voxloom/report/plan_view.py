"""A quick picture of a cloud from above, for previews."""

import numpy as np


def plan_view(xyz: np.ndarray, colors: np.ndarray, size: int = 512) -> np.ndarray:
    """(size, size, 3) uint8 pixels of (N, 3) points with (N, 3) uint8 colours. Higher points cover lower ones."""
    picture = np.full((size + 1, size + 1, 3), 255, np.uint8)
    if len(xyz):
        low, high = np.quantile(xyz[:, :2], [0.02, 0.98], axis=0)
        pixels = np.floor(((xyz[:, :2] - (low + high) / 2) / max((high - low).max(), 1e-9) + 0.5) * size)
        inside = np.flatnonzero(((pixels >= 0) & (pixels < size)).all(axis=1))
        order = inside[np.argsort(xyz[inside, 2])]
        columns, rows = pixels[order].astype(int).T
        for down, right in ((1, 1), (1, 0), (0, 1), (0, 0)):
            picture[size - 1 - rows + down, columns + right] = colors[order]
    return picture[:size, :size]
