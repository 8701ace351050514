"""A quick test for surroundings that repeat, as along a row of equal posts, where a fit may lock on the wrong copy."""

import numpy as np

from voxloom.geometry.rigid import move
from voxloom.register.gicp import refine
from voxloom.register.surface import Surface
from voxloom.register.verify import Verdict, verify

_PROBES = 24
_NEAREST, _STEP, _FARTHEST = 2.5, 0.8, 100.0
"""The shifts that are tried, in voxels. They end sooner where the scan does."""
_LANDING = 0.55
"""A shift is worth a real fit if this share of the probes lands on like surface."""
_TRIED = 3


def has_rival(source: Surface, target: Surface, pose: np.ndarray, verdict: Verdict, *, both_ways: bool = False) -> bool:
    """Whether a (4, 4) pose fits as well when shifted along the direction that fewest surfaces face.

    `both_ways` is as it was for the pose's own `verdict`.
    """
    held = source.select(np.flatnonzero(verdict.matched))
    normals = held.normals @ pose[:3, :3].T
    direction = np.linalg.eigh((normals.T * held.flatness) @ normals)[1][:, 0]
    rows = np.flatnonzero(np.abs(normals @ direction) > 0.7)
    if not len(rows):
        return False
    rows = rows[:: len(rows) // _PROBES + 1]
    length = np.ptp(np.quantile(held.xyz[::4] @ (direction @ pose[:3, :3]), [0.1, 0.9])) / target.voxel
    steps = np.arange(_NEAREST, np.clip(length / 2, 12.0, _FARTHEST), _STEP)
    shifts = np.outer(np.r_[-steps, steps] * target.voxel, direction)
    moved = (move(pose, held.xyz[rows]) + shifts[:, None]).reshape(-1, 3)
    partners = target.tree.query(moved, 1, target.voxel)[1].reshape(len(shifts), len(rows))
    alike = np.abs(np.einsum("spj,pj->sp", target.normals[partners], normals[rows])) > 0.7
    landing = ((partners >= 0) & alike).mean(axis=1)
    for index in np.argsort(-landing, kind="stable")[:_TRIED]:
        if landing[index] < _LANDING:
            break
        guess = pose.copy()
        guess[:3, 3] += shifts[index]
        other = refine(source.informative(600), target, guess, reaches=(1.25,))
        apart = np.linalg.norm(move(other, held.xyz[rows]) - move(pose, held.xyz[rows]), axis=1).mean()
        if apart > 2 * target.voxel and verify(source, target, other, both_ways=both_ways).rivals(verdict):
            return True
    return False
