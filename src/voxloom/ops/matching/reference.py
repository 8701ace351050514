"""Descriptors and consistent groups in plain NumPy."""

import numpy as np

SHELLS, BINS = 4, 6


def shape_histograms(xyz: np.ndarray, normals: np.ndarray, keys: np.ndarray, radius: float) -> np.ndarray:
    """(K, SHELLS, 3, BINS) float32 counts of the neighbours of some rows, shared linearly between adjacent bins.

    In each shell of distance, the three histograms are of a neighbour's elevation above the key's tangent plane, of
    the key's above the neighbour's, and of the cosine between their normals. Only the first depends on the sign of a
    normal, and flipping the key's reverses it.
    """
    counts = np.zeros((len(keys), SHELLS, 3, BINS), np.float32)
    for out, key in zip(counts, keys, strict=True):
        distances = np.linalg.norm(xyz - xyz[key], axis=1)
        near = (distances > 0) & (distances < radius)
        rays, others = (xyz[near] - xyz[key]) / distances[near, None], normals[near]
        values = [(rays @ normals[key] + 1) / 2, np.abs((rays * others).sum(axis=1)), np.abs(others @ normals[key])]
        shell = np.clip(distances[near] / radius * SHELLS - 0.5, 0, SHELLS - 1)
        by_shell = np.maximum(0, 1 - np.abs(shell[:, None] - np.arange(SHELLS)))
        by_bin = np.maximum(0, 1 - np.abs(np.array(values)[..., None] * (BINS - 1) - np.arange(BINS)))
        out[:] = np.einsum("ns,hnb->shb", by_shell, by_bin)
    return counts


def consistent_groups(source: np.ndarray, target: np.ndarray, tolerance: float) -> np.ndarray:
    """(N, N) uint16: for two of N matches that are equally far apart in both clouds, how many others suit both.

    This is the second-order compatibility of Chen et al. (SC2-PCR, 2022). It is 0 for other pairs.
    """
    here, there = (np.linalg.norm(xyz[:, None] - xyz, axis=-1) for xyz in (source, target))
    suits = ((np.abs(here - there) < tolerance) & (here > 2 * tolerance)).astype(np.int64)
    return (suits * (suits @ suits)).astype(np.uint16)
