"""The cues in plain NumPy, with every pair of points compared. The kernel is tested against this."""

import numpy as np


def surface_cues(xyz: np.ndarray, colors: np.ndarray | None, k: int = 50) -> tuple[np.ndarray, np.ndarray]:
    variation, contrast = np.zeros(len(xyz)), np.zeros(len(xyz))
    for row, point in enumerate(xyz):
        squared = ((xyz - point) ** 2).sum(axis=1)
        near = squared <= np.sort(squared)[:k][-1]
        spreads = np.linalg.eigvalsh(np.cov((xyz[near] - point).T, bias=True))
        variation[row] = max(spreads[0], 0) / spreads.sum() if spreads.sum() > 0 else 0
        contrast[row] = 0 if colors is None else np.abs(colors[near] - colors[row]).mean()
    return variation, contrast
