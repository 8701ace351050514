"""Kernels for descriptors and for the graph of consistent matches."""

import math
from typing import Any

import numpy as np
from numba.extending import intrinsic

from voxloom.ops.matching.reference import BINS, SHELLS
from voxloom.ops.runtime import kernel, parallel_for


def shape_histograms(xyz: np.ndarray, normals: np.ndarray, keys: np.ndarray, radius: float) -> np.ndarray:
    """Local descriptors in the manner of FPFH, at the (K,) rows `keys` of (N, 3) points with unit normals.

    The result is (K, SHELLS, 3, BINS) float32 counts of neighbours within `radius`, shared linearly between bins.

    In each shell of distance, the three histograms are of a neighbour's elevation above the key's tangent plane, of
    the key's above the neighbour's, and of the cosine between their normals. Only the first depends on the sign of a
    normal, and flipping the key's reverses it.
    """
    axis = int(np.ptp(xyz, axis=0).argmax())
    order = xyz[:, axis].argsort()
    along, place = xyz[order, axis], np.empty(len(xyz), np.int64)
    place[order] = np.arange(len(xyz))
    slabs = np.stack([place[keys], *(along.searchsorted(xyz[keys, axis] + end) for end in (-radius, radius))], axis=1)
    columns = np.ascontiguousarray((xyz[order] - xyz[order[len(xyz) // 2]]).T / radius, np.float32)
    counts = np.zeros((len(keys), SHELLS, 3, BINS), np.float32)
    parallel_for(_histograms, len(keys), columns, normals[order], slabs, counts, grain=64)
    return counts


def consistent_groups(source: np.ndarray, target: np.ndarray, tolerance: float) -> np.ndarray:
    """(N, N) uint16: for two of N matches that are equally far apart in both clouds, how many others suit both.

    `source` and `target` are the (N, 3) ends of the matches, and `tolerance` is in their unit.
    This is the second-order compatibility of Chen et al. (SC2-PCR, 2022). It is 0 for other pairs.
    """
    count, padded = len(source), -(-len(source) // 64) * 64
    columns = np.ascontiguousarray(np.c_[source - source[0], target - target[0]].T / tolerance, np.float32)
    compatible, shared = np.zeros((count, padded), np.bool_), np.zeros((count, count), np.uint16)
    parallel_for(_compatibility, count, columns, compatible, grain=64)
    bits = np.packbits(compatible, axis=1, bitorder="little").view("<u8")
    parallel_for(_second_order, count, bits, shared, grain=64)
    return shared


@intrinsic
def _popcount(typing: Any, word: Any) -> Any:
    return word(word), lambda context, builder, signature, values: builder.ctpop(values[0])


@kernel(fastmath=True)
def _histograms(
    start: int, stop: int, columns: np.ndarray, normals: np.ndarray, slabs: np.ndarray, counts: np.ndarray
) -> None:
    squares, near = np.empty(columns.shape[1], np.float32), np.empty(columns.shape[1] + 1, np.int64)
    for k in range(start, stop):
        key, begin, end = slabs[k, 0], slabs[k, 1], slabs[k, 2]
        x, y, z = columns[0, key], columns[1, key], columns[2, key]
        xs, ys, zs = columns[0, begin:end], columns[1, begin:end], columns[2, begin:end]
        for i in range(len(xs)):
            squares[i] = (xs[i] - x) * (xs[i] - x) + (ys[i] - y) * (ys[i] - y) + (zs[i] - z) * (zs[i] - z)
        found = 0
        for i in range(len(xs)):
            near[found] = i
            found += (squares[i] < 1) & (squares[i] > 0)
        nx, ny, nz = normals[key, 0], normals[key, 1], normals[key, 2]
        for slot in range(found):
            i = near[slot]
            distance = math.sqrt(squares[i])
            dx, dy, dz = (xs[i] - x) / distance, (ys[i] - y) / distance, (zs[i] - z) / distance
            mx, my, mz = normals[begin + i, 0], normals[begin + i, 1], normals[begin + i, 2]
            values = (
                (dx * nx + dy * ny + dz * nz + 1) / 2,
                abs(dx * mx + dy * my + dz * mz),
                abs(nx * mx + ny * my + nz * mz),
            )
            outward = min(max(distance * SHELLS - 0.5, 0.0), SHELLS - 1.0)
            shell = min(int(outward), SHELLS - 2)
            outward -= shell
            for histogram in range(3):
                upward = values[histogram] * (BINS - 1)
                low = min(int(upward), BINS - 2)
                upward -= low
                counts[k, shell, histogram, low] += (1 - outward) * (1 - upward)
                counts[k, shell, histogram, low + 1] += (1 - outward) * upward
                counts[k, shell + 1, histogram, low] += outward * (1 - upward)
                counts[k, shell + 1, histogram, low + 1] += outward * upward


@kernel
def _compatibility(start: int, stop: int, columns: np.ndarray, compatible: np.ndarray) -> None:
    x, y, z, u, v, w = columns[0], columns[1], columns[2], columns[3], columns[4], columns[5]
    for i in range(start, stop):
        xi, yi, zi, ui, vi, wi, row = x[i], y[i], z[i], u[i], v[i], w[i], compatible[i]
        for j in range(len(x)):
            a, b, c, d, e, f = x[j] - xi, y[j] - yi, z[j] - zi, u[j] - ui, v[j] - vi, w[j] - wi
            here, there = np.sqrt(a * a + b * b + c * c), np.sqrt(d * d + e * e + f * f)
            row[j] = (abs(here - there) < np.float32(1)) & (here > np.float32(2))


@kernel
def _second_order(start: int, stop: int, bits: np.ndarray, shared: np.ndarray) -> None:
    one = np.uint64(1)
    for i in range(start, stop):
        for word in range(bits.shape[1]):
            rest = bits[i, word]
            while rest:
                j = 64 * word + np.int64(_popcount(~rest & (rest - one)))  # type: ignore[call-arg]
                rest &= rest - one
                if j > i:  # Only the owner of the smaller index writes a pair.
                    total = np.uint64(0)
                    for each in range(bits.shape[1]):
                        total += _popcount(bits[i, each] & bits[j, each])  # type: ignore[call-arg]
                    shared[i, j] = shared[j, i] = total
