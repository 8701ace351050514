"""The steps of VCCS in plain NumPy, with every pair of voxels compared. The kernels are tested against these."""

import itertools

import numpy as np


def link(keys: np.ndarray, step_x: int, step_y: int) -> np.ndarray:
    row_of = {key: row for row, key in enumerate(keys.tolist())}
    moves = [x * step_x + y * step_y + z for x, y, z in itertools.product((-1, 0, 1), repeat=3) if x or y or z]
    rows = [[row_of[key + move] for move in moves if key + move in row_of] for key in keys.tolist()]
    return np.array([row + [-1] * (26 - len(row)) for row in rows], np.int32)


def count_within(
    centres: np.ndarray, keys: np.ndarray, step_x: int, step_y: int, seeds: np.ndarray, reach: int, radius: float
) -> np.ndarray:
    return (np.linalg.norm(centres[seeds, None] - centres, axis=2) <= radius).sum(axis=1)


def grow(values: np.ndarray, neighbours: np.ndarray, seeds: np.ndarray, rounds: int, factors: np.ndarray) -> np.ndarray:
    owners, best = np.full(len(values), -1), np.full(len(values), np.inf)
    owners[seeds], best[seeds] = np.arange(len(seeds)), 0.0
    means = values[seeds]
    for _ in range(rounds):
        before = owners.copy()
        touching = np.where(neighbours >= 0, before[neighbours], -1)
        for region, mean in enumerate(means):
            distance = factors[0] * np.linalg.norm(values[:, :3] - mean[:3], axis=1)
            distance += factors[1] * np.linalg.norm(values[:, 3:6] - mean[3:6], axis=1)
            distance += factors[2] * (1 - np.abs((values[:, 6:] * mean[6:]).sum(axis=1)))
            won = (touching == region).any(axis=1) & (before != region) & (distance < best)
            owners[won], best[won] = region, distance[won]
        for region, mean in enumerate(means):
            members = values[owners == region]
            normal = (members[:, 6:] * np.where(members[:, 6:] @ mean[6:] < 0, -1, 1)[:, None]).sum(axis=0)
            mean[:6] = members[:, :6].sum(axis=0) / max(len(members), 1)
            mean[6:] = normal / max(float(np.linalg.norm(normal)), 1e-12)
    return owners
