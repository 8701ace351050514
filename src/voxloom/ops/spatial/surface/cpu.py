"""Kernels over float64 arrays. No result depends on the number of threads."""

import math

import numpy as np

from voxloom.ops.runtime.threads import kernel, parallel_for

CELL_RANGE = 2**20
"""Points more than this many cells from the grid's origin are left out."""
_CHUNK = 512


def cell_means(xyz: np.ndarray, grid_from_xyz: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """See `reference.cell_means`."""
    xyz, keys = np.require(xyz, np.float64, ["C", "W"]), np.empty(len(xyz), np.int64)
    parallel_for(_cell_keys, len(xyz), xyz, np.ascontiguousarray(grid_from_xyz, np.float64), keys, grain=32768)
    bits = (2 * len(xyz) + 1).bit_length()
    sums, first = np.empty((len(xyz), 4)), np.empty(len(xyz), np.int64)
    count = _gather_cells(xyz, keys, np.zeros(1 << bits, np.uint32), np.uint64(64 - bits), sums, first)
    return sums[:count, :3] / sums[:count, 3:], first[:count].copy()


def fit_planes(xyz: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """See `reference.fit_planes`."""
    normals, variances = np.empty((len(rows), 3)), np.empty((len(rows), 3))
    parallel_for(_fit_planes, len(rows), xyz, rows, normals, variances, grain=2048)
    return normals, variances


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
    """See `reference.gicp_equations`."""
    sums = np.zeros((len(rows), -(-rows.shape[1] // _CHUNK), 6, 7))
    arguments = moved, turned, rows, xyz, normals, pivots, float(thinness), float(width), sums
    parallel_for(_gicp_equations, sums.shape[0] * sums.shape[1], *arguments, grain=4)
    return sums.sum(axis=1)


@kernel
def _cell_keys(start: int, stop: int, xyz: np.ndarray, grid: np.ndarray, keys: np.ndarray) -> None:
    for i in range(start, stop):
        key, inside = 0, True
        for axis in range(3):
            place = grid[axis, 0] * xyz[i, 0] + grid[axis, 1] * xyz[i, 1] + grid[axis, 2] * xyz[i, 2] + grid[axis, 3]
            inside &= abs(place) < CELL_RANGE
            key = key << 21 | int((place if inside else 0.0) + CELL_RANGE)
        keys[i] = key if inside else -1


@kernel
def _gather_cells(
    xyz: np.ndarray, keys: np.ndarray, table: np.ndarray, shift: np.uint64, sums: np.ndarray, first: np.ndarray
) -> int:
    """Sum the points of each key, through an open hash table of cell numbers plus one. `keys` is compacted in place."""
    count, cell, previous = 0, np.int64(0), -1
    for i in range(len(keys)):
        key = keys[i]
        if key < 0:
            continue
        if key != previous:  # Scanners write neighbours in a row.
            previous, slot = key, np.int64(np.uint64(key) * np.uint64(0x9E3779B97F4A7C15) >> shift)
            while table[slot] and keys[table[slot] - 1] != key:
                slot = (slot + 1) & (len(table) - 1)
            if not table[slot]:
                keys[count], first[count], table[slot] = key, i, count + 1
                for axis in range(4):
                    sums[count, axis] = 0.0
                count += 1
            cell = np.int64(table[slot]) - 1
        for axis in range(3):
            sums[cell, axis] += xyz[i, axis]
        sums[cell, 3] += 1.0
    return count


@kernel
def _fit_planes(
    start: int, stop: int, xyz: np.ndarray, rows: np.ndarray, normals: np.ndarray, variances: np.ndarray
) -> None:
    for i in range(start, stop):
        n = mx = my = mz = xx = xy = xz = yy = yz = zz = 0.0
        base = rows[i, 0]
        for slot in range(rows.shape[1]):
            j = rows[i, slot]
            if j >= 0:
                x, y, z = xyz[j, 0] - xyz[base, 0], xyz[j, 1] - xyz[base, 1], xyz[j, 2] - xyz[base, 2]
                n, mx, my, mz = n + 1, mx + x, my + y, mz + z
                xx, xy, xz, yy, yz, zz = xx + x * x, xy + x * y, xz + x * z, yy + y * y, yz + y * z, zz + z * z
        each = 1 / max(n, 1.0)
        mx, my, mz = mx * each, my * each, mz * each
        xx, yy, zz = xx * each - mx * mx, yy * each - my * my, zz * each - mz * mz
        xy, xz, yz = xy * each - mx * my, xz * each - mx * mz, yz * each - my * mz
        # The trigonometric solution of the characteristic cubic.
        mean = (xx + yy + zz) / 3
        a, b, c = xx - mean, yy - mean, zz - mean
        p = math.sqrt((a * a + b * b + c * c + 2 * (xy * xy + xz * xz + yz * yz)) / 6)
        determinant = a * (b * c - yz * yz) - xy * (xy * c - yz * xz) + xz * (xy * yz - b * xz)
        cosine = math.cos(math.acos(min(1.0, max(-1.0, determinant / (2 * p**3)))) / 3) if p**3 > 0 else 1.0
        high, low = mean + 2 * p * cosine, mean - p * (cosine + math.sqrt(3 * (1 - cosine * cosine)))
        variances[i, 0], variances[i, 1], variances[i, 2] = max(low, 0.0), max(3 * mean - high - low, 0.0), high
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


@kernel(fastmath={"contract", "arcp"})
def _gicp_equations(
    start: int,
    stop: int,
    moved: np.ndarray,
    turned: np.ndarray,
    rows: np.ndarray,
    xyz: np.ndarray,
    normals: np.ndarray,
    pivots: np.ndarray,
    thinness: float,
    width: float,
    sums: np.ndarray,
) -> None:
    columns, flat = np.zeros((3, 7)), 1 - thinness
    columns[0, 3] = columns[1, 4] = columns[2, 5] = 1.0
    for piece in range(start, stop):
        pose, chunk = piece // sums.shape[1], piece % sums.shape[1]
        for i in range(chunk * _CHUNK, min((chunk + 1) * _CHUNK, rows.shape[1])):
            j = rows[pose, i]
            if j < 0:
                continue
            ax, ay, az = turned[pose, i, 0], turned[pose, i, 1], turned[pose, i, 2]
            bx, by, bz = normals[j, 0], normals[j, 1], normals[j, 2]
            px, py, pz = moved[pose, i, 0], moved[pose, i, 1], moved[pose, i, 2]
            ex, ey, ez = xyz[j, 0] - px, xyz[j, 1] - py, xyz[j, 2] - pz
            px, py, pz = px - pivots[pose, 0], py - pivots[pose, 1], pz - pivots[pose, 2]
            xx, yy, zz = 2 - flat * (ax * ax + bx * bx), 2 - flat * (ay * ay + by * by), 2 - flat * (az * az + bz * bz)
            xy, xz, yz = -flat * (ax * ay + bx * by), -flat * (ax * az + bx * bz), -flat * (ay * az + by * bz)
            cxx, cxy, cxz = yy * zz - yz * yz, xz * yz - xy * zz, xy * yz - xz * yy
            cyy, cyz, czz = xx * zz - xz * xz, xy * xz - xx * yz, xx * yy - xy * xy
            gap = ((ax * ex + ay * ey + az * ez) ** 2 + (bx * ex + by * ey + bz * ez) ** 2) / (2 * width * width)
            weight = 1 / ((1 + gap) ** 2 * (xx * cxx + xy * cxy + xz * cxz))
            columns[1, 0], columns[2, 0], columns[0, 1], columns[2, 1] = -pz, py, pz, -px
            columns[0, 2], columns[1, 2], columns[0, 6], columns[1, 6], columns[2, 6] = -py, px, ex, ey, ez
            for row in range(6):
                x, y, z = weight * columns[0, row], weight * columns[1, row], weight * columns[2, row]
                x, y, z = cxx * x + cxy * y + cxz * z, cxy * x + cyy * y + cyz * z, cxz * x + cyz * y + czz * z
                for column in range(7):
                    sums[pose, chunk, row, column] += (
                        x * columns[0, column] + y * columns[1, column] + z * columns[2, column]
                    )
