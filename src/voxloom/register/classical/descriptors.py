"""Candidate poses for any scene: match points by the shape around them, and keep groups that move as one."""

import numpy as np

from voxloom.geometry.poses import move
from voxloom.ops.matching import consistent_groups, shape_histograms
from voxloom.register.classical.surface import Surface

_RADIUS = 8.0
_TOLERANCE = 1.25
"""Both in voxels."""
_SOURCE_KEYS, _TARGET_KEYS, _MATCHES = 4000, 40_000, 2500
_GROUP = 24
_BLOCK = 256


def describe(surface: Surface, most: int) -> tuple[np.ndarray, np.ndarray]:
    """At most `most` rows that do not lie in a bare plane, and (K, D) unit descriptors that no rigid motion changes."""
    keys = np.arange(0, len(surface), len(surface) // (2 * most) + 1)
    counts = shape_histograms(surface.xyz, surface.normals, keys, _RADIUS * surface.voxel).clip(min=0)
    # Normals have no sign, so turn each key's towards the side that has more of its neighbours.
    elevations = counts[:, :, 0]
    below = elevations.sum(axis=1) @ np.linspace(-1, 1, counts.shape[-1]) < 0
    elevations[below] = elevations[below][..., ::-1]
    totals = counts.sum(axis=3, keepdims=True)
    parallel = counts[:, :, 2, -1].sum(axis=1) / (totals[:, :, 2, 0].sum(axis=1) + 1e-6)
    chosen = np.flatnonzero((parallel < max(0.9, np.quantile(parallel, 0.3))) & (totals[:, :, 0, 0].sum(axis=1) > 5))
    chosen = chosen[np.linspace(0, len(chosen) - 1, min(most, len(chosen))).astype(int)]
    roots = np.sqrt(counts[chosen] / (totals[chosen] + 1)).reshape(len(chosen), counts[0].size)
    return keys[chosen], roots / np.linalg.norm(roots, axis=1, keepdims=True)


def match(source: Surface, target: Surface) -> tuple[np.ndarray, np.ndarray]:
    """Rows of each surface that look alike. Matches that are, or are nearly, mutual come first."""
    (here, ours), (there, theirs) = describe(source, _SOURCE_KEYS), describe(target, _TARGET_KEYS)
    if not len(there):
        return there, there
    partner, likeness = np.empty(len(here), np.int64), np.empty(len(here), np.float32)
    best_offer = np.full(len(there), -1, np.float32)
    for start in range(0, len(here), _BLOCK):
        block = slice(start, start + _BLOCK)
        alike = ours[block] @ theirs.T
        if source.labels is not None and target.labels is not None:
            alike[source.labels[here[block], None] != target.labels[there]] = -1
        partner[block] = alike.argmax(axis=1)
        likeness[block] = alike[np.arange(len(alike)), partner[block]]
        np.maximum(best_offer, alike.max(axis=0), out=best_offer)
    order = np.argsort((1.0001 - likeness) / (1.0001 - best_offer[partner]), kind="stable")
    order = order[likeness[order] >= 0][:_MATCHES]
    return here[order], there[partner[order]]


def descriptor_poses(source: Surface, target: Surface, count: int) -> np.ndarray:
    """Up to (count, 4, 4) distinct `target_from_source` candidates, the one that the most matches support first."""
    rows, partners = match(source, target)
    if len(rows) < 3:
        return np.empty((0, 4, 4))
    here, there, tolerance = source.xyz[rows], target.xyz[partners], _TOLERANCE * target.voxel
    shared = consistent_groups(here, there, tolerance)
    seeds = np.argsort(-shared.max(axis=1).astype(int), kind="stable")
    seeds = np.r_[seeds[: 2 * count], seeds[2 * count : len(seeds) // 2 : 8]]
    poses = _fit(here, there, _groups(shared, seeds))
    for _ in range(2):
        gaps = move(poses, here) - there
        inliers = np.einsum("pni,pni->pn", gaps, gaps) < (1.5 * tolerance) ** 2
        poses = _fit(here, there, inliers)
    chosen = []
    for _ in range(count):
        best = int(inliers.sum(axis=1).argmax())
        if inliers[best].sum() < 4:
            break
        chosen.append(best)
        inliers &= ~inliers[best]
    return poses[chosen]


def _groups(shared: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """(S, N) bool: for each seed, matches that all suit each other, added greedily."""
    members, each = np.zeros((len(seeds), len(shared)), bool), np.arange(len(seeds))
    members[each, seeds] = True
    compatibility = shared[seeds]
    for _ in range(_GROUP):
        best = compatibility.argmax(axis=1)
        members[each, best] |= compatibility[each, best] > 0
        compatibility = np.minimum(compatibility, shared[best])
    return members


def _fit(here: np.ndarray, there: np.ndarray, members: np.ndarray) -> np.ndarray:
    """(S, 4, 4) by Kabsch's method, for each of (S, N) groups. It is in NumPy so that mapping need not import torch."""
    rows = np.argsort(~members, axis=1, kind="stable")[:, : max(1, min(200, members.sum(axis=1).max()))]
    weights = np.take_along_axis(members, rows, axis=1)[..., None]
    shares = weights / np.maximum(1, weights.sum(axis=1, keepdims=True))
    start, end = ((shares * xyz[rows]).sum(axis=1, keepdims=True) for xyz in (here, there))
    u, _, vt = np.linalg.svd((shares * (there[rows] - end)).mT @ (here[rows] - start))
    u[:, :, 2] *= np.sign(np.linalg.det(u @ vt))[:, None]
    poses = np.tile(np.eye(4), (len(members), 1, 1))
    poses[:, :3, :3] = u @ vt
    poses[:, :3, 3] = (end - start @ poses[:, :3, :3].mT)[:, 0]
    return poses
