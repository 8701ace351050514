"""The arithmetic of scan alignment in plain NumPy."""

import numpy as np


def cell_means(xyz: np.ndarray, grid_from_xyz: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The (M, 3) centroid and the (M,) first point of each occupied unit cell of a grid, in order of appearance.

    `grid_from_xyz` is a (3, 4) affine map.
    """
    cells = np.floor(xyz @ grid_from_xyz[:, :3].T + grid_from_xyz[:, 3])
    _, first, inverse = np.unique(cells, axis=0, return_index=True, return_inverse=True)
    sums = np.zeros((len(first), 3))
    np.add.at(sums, inverse.ravel(), xyz)
    return (sums / np.bincount(inverse.ravel())[:, None])[first.argsort()], np.sort(first)


def fit_planes(xyz: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The (M, 3) unit normal, of either sign, and ascending principal variances of (M, k) groups; -1 pads a group."""
    variances, axes = np.linalg.eigh([np.cov(xyz[group[group >= 0]].T, bias=True) for group in rows])
    return axes[:, :, 0], variances


def gicp_equations(
    moved: np.ndarray,
    turned: np.ndarray,
    rows: np.ndarray,
    xyz: np.ndarray,
    normals: np.ndarray,
    pivots: np.ndarray,
    thinness: float,
    width: float,
) -> np.ndarray:
    """(P, 6, 7) Gauss-Newton systems [H | g] for a rotation about a pivot and a translation, for each of P poses.

    Args:
        moved: (P, N, 3) source points under each pose.
        turned: (P, N, 3) their normals.
        rows: (P, N) their partners among the target's `xyz` and `normals`; -1 for none.
        xyz: (M, 3).
        normals: (M, 3).
        pivots: (P, 3).
        thinness: A point's variance along its normal, as a share of that along its surface.
        width: The distance between surfaces at which the Geman-McClure weight falls to a quarter.
    """
    sums = np.zeros((len(rows), 6, 7))
    for pose, i in np.argwhere(rows >= 0):
        a, b, error = turned[pose, i], normals[rows[pose, i]], xyz[rows[pose, i]] - moved[pose, i]
        information = np.linalg.inv(2 * np.eye(3) - (1 - thinness) * (np.outer(a, a) + np.outer(b, b)))
        weight = (1 + ((a @ error) ** 2 + (b @ error) ** 2) / (2 * width**2)) ** -2
        jacobian = np.c_[np.cross(np.eye(3), moved[pose, i] - pivots[pose]).T, np.eye(3)]
        sums[pose] += weight * jacobian.T @ information @ np.c_[jacobian, error]
    return sums
