"""The VCCS kernels. Voxels come sorted by key, and rows of `values` are position, colour and normal."""

import math

import numpy as np

from voxloom.ops.runtime import kernel, parallel_for


@kernel
def link(keys: np.ndarray, step_x: int, step_y: int) -> np.ndarray:
    """(M, 26) the voxels that touch each voxel, and then -1."""
    count = len(keys)
    neighbours = np.full((count, 26), -1, np.int32)
    cursors = np.zeros(9, np.int64)
    for voxel in range(count):
        found = 0
        for column in range(9):
            middle = keys[voxel] + (column // 3 - 1) * step_x + (column % 3 - 1) * step_y
            other = cursors[column]
            while other < count and keys[other] < middle - 1:
                other += 1
            cursors[column] = other
            while other < count and keys[other] <= middle + 1:
                if other != voxel:
                    neighbours[voxel, found] = other
                    found += 1
                other += 1
    return neighbours


@kernel
def count_within(
    centres: np.ndarray, keys: np.ndarray, step_x: int, step_y: int, seeds: np.ndarray, reach: int, radius: float
) -> np.ndarray:
    """How many voxels lie within `radius` of each seed, which is at most `reach` cells along any axis."""
    counts = np.zeros(len(seeds), np.int64)
    for index in range(len(seeds)):
        seed = seeds[index]
        for dx in range(-reach, reach + 1):
            middle = keys[seed] + dx * step_x
            other = np.searchsorted(keys, middle - reach * step_y - reach)
            while other < len(keys) and keys[other] <= middle + reach * step_y + reach:
                counts[index] += _length(centres, seed, centres, other, 0) <= radius
                other += 1
    return counts


def grow(values: np.ndarray, neighbours: np.ndarray, seeds: np.ndarray, rounds: int, factors: np.ndarray) -> np.ndarray:
    """(M,) the index of the seed whose region each voxel ends in, or -1."""
    owners, best = np.full(len(values), -1, np.int32), np.full(len(values), np.inf)
    owners[seeds], best[seeds] = np.arange(len(seeds)), 0.0
    means = values[seeds]
    for _ in range(rounds):
        claimed = owners.copy()
        parallel_for(_claim, len(values), values, neighbours, means, factors, owners, claimed, best, grain=8192)
        if np.array_equal(claimed, owners):
            break
        owners, means = claimed, _means(values, claimed, means)
    return owners


@kernel(inline="always")
def _length(first: np.ndarray, a: int, second: np.ndarray, b: int, column: int) -> float:
    x = first[a, column] - second[b, column]
    y = first[a, column + 1] - second[b, column + 1]
    z = first[a, column + 2] - second[b, column + 2]
    return math.sqrt(x * x + y * y + z * z)


@kernel(inline="always")
def _cosine(values: np.ndarray, voxel: int, means: np.ndarray, region: int) -> float:
    return (
        values[voxel, 6] * means[region, 6] + values[voxel, 7] * means[region, 7] + values[voxel, 8] * means[region, 8]
    )


@kernel
def _claim(
    start: int,
    stop: int,
    values: np.ndarray,
    neighbours: np.ndarray,
    means: np.ndarray,
    factors: np.ndarray,
    owners: np.ndarray,
    claimed: np.ndarray,
    best: np.ndarray,
) -> None:
    for voxel in range(start, stop):
        winner = tried = -1
        for slot in range(26):
            other = neighbours[voxel, slot]
            if other < 0:
                break
            region = owners[other]
            if region < 0 or region == owners[voxel] or region == tried:
                continue
            tried = region
            distance = factors[0] * _length(values, voxel, means, region, 0)
            distance += factors[1] * _length(values, voxel, means, region, 3)
            distance += factors[2] * (1 - abs(_cosine(values, voxel, means, region)))
            if distance < best[voxel] or (distance == best[voxel] and region < winner):
                best[voxel] = distance
                claimed[voxel] = winner = region


@kernel
def _means(values: np.ndarray, owners: np.ndarray, previous: np.ndarray) -> np.ndarray:
    means, counts = np.zeros_like(previous), np.zeros(len(previous))
    for voxel in range(len(values)):
        region = owners[voxel]
        if region >= 0:
            counts[region] += 1
            sign = -1.0 if _cosine(values, voxel, previous, region) < 0 else 1.0
            for column in range(9):
                means[region, column] += values[voxel, column] * (sign if column >= 6 else 1.0)
    for region in range(len(means)):
        length = math.sqrt(means[region, 6] ** 2 + means[region, 7] ** 2 + means[region, 8] ** 2)
        for column in range(9):
            means[region, column] /= max(length, 1e-12) if column >= 6 else max(counts[region], 1.0)
    return means
