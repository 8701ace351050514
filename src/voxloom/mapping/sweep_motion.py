"""The motion within one sweep, fitted together with its pose, for where it differs from the motion so far.

It is the idea of CT-ICP (Dellenbach et al., 2022). A sweep in which a turn begins fits no rigid pose.
"""

import numpy as np
from scipy.spatial.transform import Rotation

from voxloom.geometry.poses import move, pose_of
from voxloom.mapping.preprocessing import PreparedScan
from voxloom.mapping.scans import unskewed
from voxloom.register.classical.surface import Surface, dot, thinned

_POINTS, _STEPS = 1000, 12
_STAGES = (8.0, 4.0, 1.5)
"""Correspondence distances, in voxels."""
_DAMPING = np.repeat([0.5, 1.5], 6)
_NEGLIGIBLE, _BETTER = 0.3, 1.05
"""A change of motion counts if it moves points by this many voxels, and makes this many times as many fit snugly."""
_SNUG = 0.15


def changed_motion(
    xyz: np.ndarray, phases: np.ndarray, target: Surface, pose: np.ndarray, motion: np.ndarray, scale: PreparedScan
) -> np.ndarray | None:
    """The (4, 4) motion that a sweep shows, if that is plainly not the expected one.

    Args:
        xyz: (N, 3) the raw points, about a voxel apart.
        phases: (N,) their times from the middle of the sweep, in the time that the motion takes.
        target: The local map.
        pose: The sweep's expected (4, 4) pose in that.
        motion: The expected motion.
        scale: A scan that gives the size of the scene.
    """
    points = thinned(xyz, _POINTS), thinned(phases, _POINTS)
    found, snug = _fit(*points, target, pose, motion, scale.radius, free=12)
    if scale.travel(found, motion) < _NEGLIGIBLE * target.voxel:
        return None
    return found if snug > _BETTER * _fit(*points, target, pose, motion, scale.radius, free=6)[1] else None


def _fit(
    raw: np.ndarray, phases: np.ndarray, target: Surface, pose: np.ndarray, motion: np.ndarray, radius: float, free: int
) -> tuple[np.ndarray, float]:
    """Point-to-plane ICP on the pose's six numbers, or the motion's too. Returns the motion, and how much is snug."""
    step = np.zeros(12)
    for reach in _STAGES:
        for _ in range(_STEPS):
            xyz = unskewed(raw, phases, motion)
            placed = move(pose, xyz)
            rows = target.nearest(placed, reach)
            gaps = dot(target.xyz[rows] - placed, target.normals[rows]) / target.voxel
            weights = (rows >= 0) * target.flatness[rows] / (1 + (4 * gaps / reach) ** 2) ** 2
            normals = target.normals[rows] @ pose[:3, :3]
            slopes = np.concatenate([np.cross(xyz, normals) / radius, normals], axis=1)
            slopes = np.concatenate([slopes, slopes * phases[:, None]], axis=1)[:, :free]
            weighted = slopes.T * weights
            step[:free] = np.linalg.solve(weighted @ slopes + np.diag(_DAMPING[:free]), weighted @ gaps)
            turns, shifts = (step * target.voxel).reshape(2, 2, 3).swapaxes(0, 1)
            rotations = Rotation.from_rotvec(turns / radius).as_matrix()
            pose, motion = pose @ pose_of(rotations[0], shifts[0]), motion @ pose_of(rotations[1], shifts[1])
            if np.abs(step).max() < 0.05 * reach:
                break
    return motion, float(np.exp(-np.square(gaps / _SNUG)) @ (rows >= 0))
