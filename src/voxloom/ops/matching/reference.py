"""Descriptors, consistent groups and planar patches in plain NumPy."""

import numpy as np

SHELLS, BINS = 4, 6


def shape_histograms(xyz: np.ndarray, normals: np.ndarray, keys: np.ndarray, radius: float) -> np.ndarray:
    """See `cpu.shape_histograms`."""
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
    """See `cpu.consistent_groups`."""
    here, there = (np.linalg.norm(xyz[:, None] - xyz, axis=-1) for xyz in (source, target))
    compatible = ((np.abs(here - there) < tolerance) & (here > 2 * tolerance)).astype(np.int64)
    return (compatible * (compatible @ compatible)).astype(np.uint16)


def ball_planes(xyz: np.ndarray, centres: np.ndarray, radii: np.ndarray) -> tuple[np.ndarray, ...]:
    """See `balls.ball_planes`. Every ball must hold a point."""
    balls = [xyz[np.linalg.norm(xyz - centre, axis=1) < radius] for centre, radius in zip(centres, radii, strict=True)]
    centroids = np.array([ball.mean(axis=0) for ball in balls])
    offsets = [ball - centroid for ball, centroid in zip(balls, centroids, strict=True)]
    variances, axes = np.linalg.eigh([each.T @ each / len(each) for each in offsets])
    return np.array([len(ball) for ball in balls]), centroids, axes[:, :, 0], variances
