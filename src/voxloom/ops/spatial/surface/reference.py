"""The arithmetic of scan alignment in plain NumPy."""

import numpy as np


def cell_means(xyz: np.ndarray, grid_from_xyz: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """See `cpu.cell_means`."""
    cells = np.floor(xyz @ grid_from_xyz[:, :3].T + grid_from_xyz[:, 3])
    _, first, inverse = np.unique(cells, axis=0, return_index=True, return_inverse=True)
    sums = np.zeros((len(first), 3))
    np.add.at(sums, inverse.ravel(), xyz)
    return (sums / np.bincount(inverse.ravel())[:, None])[first.argsort()], np.sort(first)


def fit_planes(xyz: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """See `cpu.fit_planes`."""
    variances, axes = np.linalg.eigh([np.cov(xyz[group[group >= 0]].T, bias=True) for group in rows])
    return axes[:, :, 0], variances


def gicp_equations(
    source: np.ndarray,
    source_normals: np.ndarray,
    rows: np.ndarray,
    xyz: np.ndarray,
    normals: np.ndarray,
    pivots: np.ndarray,
    thinness: float,
    width: float,
) -> np.ndarray:
    """See `cpu.gicp_equations`."""
    sums = np.zeros((len(rows), 6, 7))
    for pose, i in np.argwhere(rows >= 0):
        a, b, error = source_normals[pose, i], normals[rows[pose, i]], xyz[rows[pose, i]] - source[pose, i]
        information = np.linalg.inv(2 * np.eye(3) - (1 - thinness) * (np.outer(a, a) + np.outer(b, b)))
        weight = (1 + ((a @ error) ** 2 + (b @ error) ** 2) / (2 * width**2)) ** -2
        jacobian = np.c_[np.cross(np.eye(3), source[pose, i] - pivots[pose]).T, np.eye(3)]
        sums[pose] += weight * jacobian.T @ information @ np.c_[jacobian, error]
    return sums
