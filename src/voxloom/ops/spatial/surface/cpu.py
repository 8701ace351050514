"""Kernels over float64 arrays. No result depends on the number of threads."""

import math

import numpy as np

from voxloom.ops.runtime import kernel, parallel_for
from voxloom.ops.spatial.voxel_table.cpu import VoxelTable, cell_key

_CHUNK = 512
"""Points whose equations one thread sums, so that the order of all sums is fixed."""


def cell_means(xyz: np.ndarray, grid_from_xyz: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Voxel downsampling, in any affine grid.

    Args:
        xyz: (N, 3) points. Those that are not finite, or lie 2^20 cells from the grid's origin, are left out.
        grid_from_xyz: (3, 4) map to a grid of unit cells.

    Returns:
        The (M, 3) centroid and the (M,) first point of each occupied cell, in order of appearance.
    """
    xyz, keys = np.require(xyz, np.float64, ["C", "W"]), np.empty(len(xyz), np.int64)
    parallel_for(_cell_keys, len(xyz), xyz, np.ascontiguousarray(grid_from_xyz, np.float64), keys, grain=32768)
    table = VoxelTable(1.0, room=len(xyz))
    rows = table.rows_of_keys(keys)
    return _centroids(xyz, rows, len(table))


def fit_planes(xyz: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fit a plane to each of some groups of points, by principal components.

    Args:
        xyz: (N, 3) float64 points.
        rows: (M, k) the points in each group; -1 pads a group.

    Returns:
        (M, 3) unit normals, of either sign, and (M, 3) ascending principal variances, in squared units of `xyz`.
    """
    normals, variances = np.empty((len(rows), 3)), np.empty((len(rows), 3))
    parallel_for(_fit_planes, len(rows), xyz, rows, normals, variances, grain=2048)
    return normals, variances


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
    """(P, 6, 7) Gauss-Newton systems [H | g] for a rotation about a pivot and a translation, for each of P poses.

    Args:
        source: (P, N, 3) source points under each pose.
        source_normals: (P, N, 3) their normals.
        rows: (P, N) their partners among the target's `xyz` and `normals`; -1 for none.
        xyz: (M, 3).
        normals: (M, 3).
        pivots: (P, 3).
        thinness: A point's variance along its normal, as a share of that along its surface.
        width: The distance between surfaces at which the Geman-McClure weight falls to a quarter.
    """
    sums = np.zeros((len(rows), -(-rows.shape[1] // _CHUNK), 6, 7))
    arguments = source, source_normals, rows, xyz, normals, pivots, float(thinness), float(width), sums
    parallel_for(_gicp_equations, sums.shape[0] * sums.shape[1], *arguments, grain=4)
    return sums.sum(axis=1)


@kernel
def _cell_keys(start: int, stop: int, xyz: np.ndarray, grid: np.ndarray, keys: np.ndarray) -> None:
    for i in range(start, stop):
        x, y, z = xyz[i, 0], xyz[i, 1], xyz[i, 2]
        keys[i] = cell_key(
            grid[0, 0] * x + grid[0, 1] * y + grid[0, 2] * z + grid[0, 3],
            grid[1, 0] * x + grid[1, 1] * y + grid[1, 2] * z + grid[1, 3],
            grid[2, 0] * x + grid[2, 1] * y + grid[2, 2] * z + grid[2, 3],
        )


@kernel
def _centroids(xyz: np.ndarray, rows: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    sums, first = np.zeros((count, 4)), np.empty(count, np.int64)
    for i in range(len(rows)):
        row = rows[i]
        if row >= 0:
            first[row] = first[row] if sums[row, 3] else i
            for axis in range(3):
                sums[row, axis] += xyz[i, axis]
            sums[row, 3] += 1.0
    return sums[:, :3] / sums[:, 3:], first


@kernel(inline="always")
def extreme_eigenvalues(xx: float, yy: float, zz: float, xy: float, xz: float, yz: float) -> tuple[float, float]:
    """The smallest and largest eigenvalue of a symmetric 3x3 matrix, by the trigonometric solution of its cubic."""
    mean = (xx + yy + zz) / 3
    a, b, c = xx - mean, yy - mean, zz - mean
    spread = math.sqrt((a * a + b * b + c * c + 2 * (xy * xy + xz * xz + yz * yz)) / 6)
    if not spread**3 > 0:
        return mean, mean
    determinant = a * (b * c - yz * yz) - xy * (xy * c - yz * xz) + xz * (xy * yz - b * xz)
    cosine = math.cos(math.acos(min(1.0, max(-1.0, determinant / (2 * spread**3)))) / 3)
    return mean - spread * (cosine + math.sqrt(3 * (1 - cosine * cosine))), mean + 2 * spread * cosine


@kernel(inline="always")
def store_plane(
    xx: float, yy: float, zz: float, xy: float, xz: float, yz: float, i: int, normals: np.ndarray, variances: np.ndarray
) -> None:
    """Write the normal and the ascending principal variances of a covariance into row `i`."""
    low, high = extreme_eigenvalues(xx, yy, zz, xy, xz, yz)
    middle = xx + yy + zz - high - low
    variances[i, 0], variances[i, 1], variances[i, 2] = max(low, 0.0), max(middle, 0.0), high
    # The normal is the longest cross product of two rows of `covariance - low * I`.
    a, b, c = xx - low, yy - low, zz - low
    best, nx, ny, nz = 0.0, 0.0, 0.0, 1.0
    for x, y, z in (
        (xy * yz - xz * b, xz * xy - a * yz, a * b - xy * xy),
        (xy * c - xz * yz, xz * xz - a * c, a * yz - xy * xz),
        (b * c - yz * yz, yz * xz - xy * c, xy * yz - b * xz),
    ):
        if x * x + y * y + z * z > best:
            best, nx, ny, nz = x * x + y * y + z * z, x, y, z
    scale = 1 / math.sqrt(best) if best > 0 else 1.0
    normals[i, 0], normals[i, 1], normals[i, 2] = nx * scale, ny * scale, nz * scale


@kernel
def _fit_planes(
    start: int, stop: int, xyz: np.ndarray, rows: np.ndarray, normals: np.ndarray, variances: np.ndarray
) -> None:
    for i in range(start, stop):
        # Moments about the group's first point, since those about a distant origin would cancel.
        n = mx = my = mz = xx = xy = xz = yy = yz = zz = 0.0
        base = rows[i, 0]
        for slot in range(rows.shape[1]):
            j = rows[i, slot]
            if j >= 0:
                x, y, z = xyz[j, 0] - xyz[base, 0], xyz[j, 1] - xyz[base, 1], xyz[j, 2] - xyz[base, 2]
                n, mx, my, mz = n + 1, mx + x, my + y, mz + z
                xx, xy, xz, yy, yz, zz = xx + x * x, xy + x * y, xz + x * z, yy + y * y, yz + y * z, zz + z * z
        share = 1 / max(n, 1.0)
        mx, my, mz = mx * share, my * share, mz * share
        xx, yy, zz = xx * share - mx * mx, yy * share - my * my, zz * share - mz * mz
        xy, xz, yz = xy * share - mx * my, xz * share - mx * mz, yz * share - my * mz
        store_plane(xx, yy, zz, xy, xz, yz, i, normals, variances)


@kernel(fastmath={"contract", "arcp"})
def _gicp_equations(
    start: int,
    stop: int,
    source: np.ndarray,
    source_normals: np.ndarray,
    rows: np.ndarray,
    xyz: np.ndarray,
    normals: np.ndarray,
    pivots: np.ndarray,
    thinness: float,
    width: float,
    sums: np.ndarray,
) -> None:
    # `columns` is [J | e]: the Jacobian of a point by rotation and translation, and its error.
    columns, flat = np.zeros((3, 7)), 1 - thinness
    columns[0, 3] = columns[1, 4] = columns[2, 5] = 1.0
    for piece in range(start, stop):
        pose, chunk = piece // sums.shape[1], piece % sums.shape[1]
        for i in range(chunk * _CHUNK, min((chunk + 1) * _CHUNK, rows.shape[1])):
            j = rows[pose, i]
            if j < 0:
                continue
            ax, ay, az = source_normals[pose, i, 0], source_normals[pose, i, 1], source_normals[pose, i, 2]
            bx, by, bz = normals[j, 0], normals[j, 1], normals[j, 2]
            px, py, pz = source[pose, i, 0], source[pose, i, 1], source[pose, i, 2]
            ex, ey, ez = xyz[j, 0] - px, xyz[j, 1] - py, xyz[j, 2] - pz
            px, py, pz = px - pivots[pose, 0], py - pivots[pose, 1], pz - pivots[pose, 2]
            # The sum of the two points' plane covariances, and then its cofactors, which are its inverse but for scale.
            xx, yy, zz = 2 - flat * (ax * ax + bx * bx), 2 - flat * (ay * ay + by * by), 2 - flat * (az * az + bz * bz)
            xy, xz, yz = -flat * (ax * ay + bx * by), -flat * (ax * az + bx * bz), -flat * (ay * az + by * bz)
            cxx, cxy, cxz = yy * zz - yz * yz, xz * yz - xy * zz, xy * yz - xz * yy
            cyy, cyz, czz = xx * zz - xz * xz, xy * xz - xx * yz, xx * yy - xy * xy
            # Geman-McClure on the distance between the surfaces, over the determinant that completes the inverse.
            gap = ((ax * ex + ay * ey + az * ez) ** 2 + (bx * ex + by * ey + bz * ez) ** 2) / (2 * width * width)
            weight = 1 / ((1 + gap) ** 2 * (xx * cxx + xy * cxy + xz * cxz))
            columns[1, 0], columns[2, 0], columns[0, 1], columns[2, 1] = -pz, py, pz, -px
            columns[0, 2], columns[1, 2], columns[0, 6], columns[1, 6], columns[2, 6] = -py, px, ex, ey, ez
            for row in range(6):  # sums += J^T W [J | e]
                x, y, z = weight * columns[0, row], weight * columns[1, row], weight * columns[2, row]
                x, y, z = cxx * x + cxy * y + cxz * z, cxy * x + cyy * y + cyz * z, cxz * x + cyz * y + czz * z
                for column in range(7):
                    sums[pose, chunk, row, column] += (
                        x * columns[0, column] + y * columns[1, column] + z * columns[2, column]
                    )
