"""Plane sweeping and semi-global matching on the CPU. Every inner loop runs along a row, and is vectorised."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from voxloom.ops.plane_sweep.reference import DOUBT, NOISE, RADIUS, Planes, window_mean
from voxloom.ops.runtime import kernel, parallel_for

_SIDE = 2 * RADIUS + 1
_ZERO, _ONE, _SHARE, _NOISE, _DOUBT, _FAR = np.array([0, 1, _SIDE**-2, NOISE, DOUBT, 1e30], np.float32)


def sweep(image: Tensor, sources: Sequence[Tensor], warps: Tensor, planes: Planes) -> Tensor:
    """See `reference.sweep`."""
    sizes = np.array([source.shape for source in sources], np.int32)
    stacked = np.zeros((len(sources), *sizes.max(axis=0) + 1), np.float32)
    for place, source in zip(stacked, sources, strict=True):
        place[: source.shape[0], : source.shape[1]] = source.numpy()
    mean = window_mean(image)
    variance = window_mean(image * image) - mean * mean + NOISE
    costs = np.empty((mean.shape[0], len(planes.steps), mean.shape[1]), np.float32)
    arrays = (
        each.float().contiguous().numpy()
        for each in (image, mean, variance, warps, planes.base, planes.gain, planes.steps)
    )
    parallel_for(_sweep, len(planes.steps), *arrays, stacked, sizes, costs)
    return torch.from_numpy(costs)


def smooth(costs: Tensor, step: float, jump: float) -> Tensor:
    """See `reference.smooth`."""
    down = costs.contiguous().numpy()
    across = np.zeros(down.shape[::-1], np.float32)
    parallel_for(_add_transposed, down.shape[1], down, across)
    totals = []
    for along in (down, across):
        totals.append(np.zeros(along.shape, np.float32))
        parallel_for(_aggregate_paths, along.shape[2], along, np.float32(step), np.float32(jump), totals[-1], grain=64)
    parallel_for(_add_transposed, down.shape[1], totals[1], totals[0])
    return torch.from_numpy(totals[0])


@kernel
def _warp(
    source: np.ndarray,
    size: np.ndarray,
    warp: np.ndarray,
    inverse_depth: np.ndarray,
    warped: np.ndarray,
    seen: np.ndarray,
) -> None:
    """Sample `source` bilinearly where each pixel lands at its inverse depth, and note whether that is inside it."""
    height, width = warped.shape
    flat, stride, one = source.reshape(-1), np.uint32(source.shape[1]), np.uint32(1)
    bottom, right = np.float32(size[0] - 1), np.float32(size[1] - 1)
    corners, across, down = np.empty(width, np.uint32), np.empty(width, np.float32), np.empty(width, np.float32)
    du, dv, dw = warp[0, 0], warp[1, 0], warp[2, 0]
    tu, tv, tw = warp[0, 3], warp[1, 3], warp[2, 3]
    for y in range(height):
        u0 = warp[0, 1] * np.float32(y) + warp[0, 2]
        v0 = warp[1, 1] * np.float32(y) + warp[1, 2]
        w0 = warp[2, 1] * np.float32(y) + warp[2, 2]
        for x in range(width):
            column, near = np.float32(np.int32(x)), inverse_depth[y, x]
            inverse = _ONE / (w0 + dw * column + tw * near)
            u, v = (u0 + du * column + tu * near) * inverse, (v0 + dv * column + tv * near) * inverse
            seen[y, x] = _ONE if (inverse > 0) & (u >= 0) & (u <= right) & (v >= 0) & (v <= bottom) else _ZERO
            u, v = u if u > _ZERO else _ZERO, v if v > _ZERO else _ZERO
            u, v = u if u < right else right, v if v < bottom else bottom
            i, j = np.int32(u), np.int32(v)
            corners[x], across[x], down[x] = j * np.int32(stride) + i, u - np.float32(i), v - np.float32(j)
        for x in range(width):
            at = corners[x]
            upper = flat[at] + across[x] * (flat[at + one] - flat[at])
            lower = flat[at + stride] + across[x] * (flat[at + stride + one] - flat[at + stride])
            warped[y, x] = upper + down[x] * (lower - upper)


@kernel(fastmath=True)
def _correlate(
    image: np.ndarray,
    mean: np.ndarray,
    variance: np.ndarray,
    warped: np.ndarray,
    seen: np.ndarray,
    total: np.ndarray,
    count: np.ndarray,
) -> None:
    """Add each window's normalised cross-correlation to `total`. Box sums run down the columns, then along the row."""
    width = image.shape[1]
    sums, squares, products = np.empty(width, np.float32), np.empty(width, np.float32), np.empty(width, np.float32)
    for y in range(len(mean)):
        for x in range(width):
            a = b = c = _ZERO
            for k in range(_SIDE):
                value = warped[y + k, x]
                a, b, c = a + value, b + value * value, c + value * image[y + k, x]
            sums[x], squares[x], products[x] = a, b, c
        for x in range(mean.shape[1]):
            a = b = c = _ZERO
            for k in range(_SIDE):
                a, b, c = a + sums[x + k], b + squares[x + k], c + products[x + k]
            a *= _SHARE
            match = (c * _SHARE - a * mean[y, x]) / np.sqrt(variance[y, x] * (b * _SHARE - a * a + _NOISE))
            total[y, x] += seen[y + RADIUS, x + RADIUS] * (match if match > _ZERO else _ZERO)
            count[y, x] += seen[y + RADIUS, x + RADIUS]


@kernel
def _sweep(
    start: int,
    stop: int,
    image: np.ndarray,
    mean: np.ndarray,
    variance: np.ndarray,
    warps: np.ndarray,
    base: np.ndarray,
    gain: np.ndarray,
    steps: np.ndarray,
    sources: np.ndarray,
    sizes: np.ndarray,
    costs: np.ndarray,
) -> None:
    inverse_depth, warped, seen = np.empty_like(image), np.empty_like(image), np.empty_like(image)
    total, count = np.empty_like(mean), np.empty_like(mean)
    for plane in range(start, stop):
        for y in range(len(image)):
            for x in range(image.shape[1]):
                inverse_depth[y, x] = base[y, x] + steps[plane] * gain[y, x]
        total[:], count[:] = 0, 0
        for source in range(len(sources)):
            _warp(sources[source], sizes[source], warps[source], inverse_depth, warped, seen)
            _correlate(image, mean, variance, warped, seen, total, count)
        for y in range(len(mean)):
            for x in range(mean.shape[1]):
                costs[y, plane, x] = _ONE - total[y, x] / (count[y, x] + _DOUBT)


@kernel
def _add_transposed(start: int, stop: int, values: np.ndarray, out: np.ndarray) -> None:
    for plane in range(start, stop):
        for first in range(0, len(values), 16):
            for x in range(values.shape[2]):
                for y in range(first, min(first + 16, len(values))):
                    out[x, plane, np.uint64(y)] += values[np.uint64(y), plane, x]


@kernel
def _aggregate_paths(
    start: int, stop: int, costs: np.ndarray, step: np.float32, jump: np.float32, total: np.ndarray
) -> None:
    """Semi-global matching down and up some columns of (lines, planes, columns) costs."""
    lines, planes, width = costs.shape[0], costs.shape[1], stop - start
    for backwards in range(2):
        previous, current = np.full((planes + 2, width), _FAR), np.full((planes + 2, width), _FAR)
        floor, lowest, first = np.zeros(width, np.float32), np.zeros(width, np.float32), np.uint64(start)
        previous[1:-1] = 0
        for turn in range(lines):
            line = lines - 1 - turn if backwards else turn
            lowest[:] = _FAR
            for plane in range(planes):
                for x in range(width):
                    before, same, after = previous[plane, x], previous[plane + 1, x], previous[plane + 2, x]
                    moved = (before if before < after else after) + step
                    best = (same if same < moved else moved) - floor[x]
                    current[plane + 1, x] = costs[line, plane, first + np.uint64(x)] + (best if best < jump else jump)
                for x in range(width):
                    path, least = current[plane + 1, x], lowest[x]
                    total[line, plane, first + np.uint64(x)] += path
                    lowest[x] = path if path < least else least
            previous, current, floor, lowest = current, previous, lowest, floor
