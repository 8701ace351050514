"""A quick test for surroundings that repeat, as along a row of equal posts, where a fit may lock on the wrong copy."""

import numpy as np

from voxloom.geometry.poses import move, pose_of
from voxloom.register.classical.gicp import refine
from voxloom.register.classical.surface import Surface, thinned
from voxloom.register.classical.verify import Verdict, verify

_SAMPLE = 1000
_NEAREST, _STEP, _FARTHEST = 2.5, 0.8, 100.0
"""The shifts that are tried, in voxels. They end sooner where the scan does."""
_ROUNDS = ((8, 0.25), (48, 0.4))
"""So many probes are shifted, and a shift goes on if this share of them lands on like surface."""
_TRIED = 3


def has_rival(source: Surface, target: Surface, pose: np.ndarray, verdict: Verdict, *, both_ways: bool = False) -> bool:
    """Whether a (4, 4) pose fits as well when shifted along one of the directions that its surfaces face.

    `both_ways` is as it was for the pose's own `verdict`.
    """
    rows = thinned(np.flatnonzero(verdict.matched), _SAMPLE)
    xyz, normals = move(pose, source.xyz[rows]), source.normals[rows] @ pose[:3, :3].T
    for direction in np.linalg.eigh(normals.T @ normals)[1].T if len(rows) else ():
        for shift in _likely_shifts(xyz, normals, direction, target):
            guess = pose_of(pose[:3, :3], pose[:3, 3] + shift)
            other = refine(source.informative(600), target, guess, max_distances=(1.25,))
            apart = np.linalg.norm(move(other, source.xyz[rows]) - xyz, axis=1).mean()
            if apart > 2 * target.voxel and _as_good(verify(source, target, other, both_ways=both_ways), verdict):
                return True
    return False


def _as_good(other: Verdict, best: Verdict) -> bool:
    """A copy is seen from another side, and so fits a little less well than the one that lies where the scanner was."""
    return other.rivals(best) or (
        other.confidence > 0.9 and other.consistency > best.consistency - 0.8 and other.overlap > 0.85 * best.overlap
    )


def _likely_shifts(xyz: np.ndarray, normals: np.ndarray, direction: np.ndarray, target: Surface) -> np.ndarray:
    """(S, 3) shifts along a direction that put the points which face that way on like surface again."""
    for _ in range(2):  # Where two directions are faced equally often, an eigenvector may lie between them.
        cosines = normals @ direction
        facing = np.flatnonzero(np.abs(cosines) > 0.7)
        if not len(facing):
            return np.empty((0, 3))
        direction = np.sign(cosines[facing]) @ normals[facing]
        direction /= np.linalg.norm(direction)
    along = np.sort(xyz[facing] @ direction) / target.voxel
    length = along[len(along) * 19 // 20] - along[len(along) // 20]
    steps = np.arange(_NEAREST, min(length / 2, _FARTHEST), _STEP)
    shifts = np.outer(np.r_[-steps, steps] * target.voxel, direction)
    for count, needed in _ROUNDS:
        probes = thinned(facing, count)
        partners = target.nearest(xyz[probes] + shifts[:, None], 1.0)
        alike = np.abs(np.einsum("spj,pj->sp", target.normals[partners], normals[probes])) > 0.7
        landing = ((partners >= 0) & alike).mean(axis=1)
        best = np.argsort(-landing, kind="stable")
        shifts = shifts[best[landing[best] >= needed]]
    return shifts[:_TRIED]
