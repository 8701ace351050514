"""How a person carries a camera through a room, and how its tracker errs."""

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.transform import Rotation

from voxloom.datasets.simulated.floor_plans import FloorPlan

_LEVEL_CAMERA = np.array([[0, 0, 1.0], [-1, 0, 0], [0, -1, 0]])
"""The axes of a camera that looks along x, with z up."""
_TRIES = 200
_CLEARANCE = 0.4


def handheld_path(plan: FloorPlan, frames: int, rng: np.random.Generator) -> np.ndarray:
    """(frames, 4, 4) `world_from_camera`: of a stroll, of an arc around some furniture, or of swaying in one place."""
    kind = (_stroll, _stroll, _stroll, _arc, _arc, _sway)[rng.integers(6)]
    fewest = frames + 1
    for _ in range(_TRIES):
        path = kind(plan, frames, rng)
        if (collisions := int(_collides(plan, path[0]).sum())) < fewest:
            fewest, (eyes, yaw, pitch) = collisions, path
        if not fewest:
            break
    shake = _wander(rng, frames, 1.0, 3) * 0.025
    angles = np.stack([yaw, -pitch, 0.05 * _wander(rng, frames, 4)[:, 0]], axis=1) + shake
    poses = np.tile(np.eye(4), (frames, 1, 1))
    poses[:, :3, :3] = Rotation.from_euler("ZYX", angles).as_matrix() @ _LEVEL_CAMERA
    poses[:, :3, 3] = eyes + 0.015 * _wander(rng, frames, 1.0, 3)
    return poses


def as_tracked(poses: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """(N, 4, 4) poses with jitter and drift, from a twentieth of a degree to nearly one."""
    errors = rng.normal(size=(len(poses), 6)) + _wander(rng, len(poses), 4, 6)
    errors *= np.exp(rng.uniform(np.log(0.12), np.log(1.8)))
    tracked = poses.copy()
    tracked[:, :3, :3] = Rotation.from_rotvec(np.radians(0.3) * errors[:, :3]).as_matrix() @ poses[:, :3, :3]
    tracked[:, :3, 3] += 0.005 * errors[:, 3:]
    return tracked


def _wander(rng: np.random.Generator, frames: int, slowness: float, count: int = 1) -> np.ndarray:
    """(frames, count) smooth noise with a deviation of one."""
    margin = int(3 * slowness)
    noise = gaussian_filter1d(rng.normal(size=(frames + 2 * margin, count)), slowness, axis=0)
    return noise[margin:-margin] * (2 * np.sqrt(np.pi) * slowness) ** 0.5


def _collides(plan: FloorPlan, eyes: np.ndarray) -> np.ndarray:
    outside = (np.abs(eyes[:, :2]) > plan.size[:2] / 2 - _CLEARANCE).any(axis=1)
    bounds = np.array(plan.obstacles).reshape(-1, 2, 3)
    near = (eyes[:, None] > bounds[:, 0] - _CLEARANCE) & (eyes[:, None] < bounds[:, 1] + _CLEARANCE)
    return outside | near.all(axis=2).any(axis=1)


def _stroll(plan: FloorPlan, frames: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The (frames, 3) positions, and the yaw and pitch of the gaze."""
    turn, glance, nod, bob = _wander(rng, frames, 4, 4).T
    heading = rng.uniform(0, 2 * np.pi) + np.cumsum(rng.normal(0, 0.06) + 0.09 * turn)
    xy = np.cumsum(rng.uniform(0.06, 0.2) * np.stack([np.cos(heading), np.sin(heading)], axis=1), axis=0)
    xy += rng.uniform(-0.3, 0.3, 2) * plan.size[:2] - xy.mean(axis=0)
    yaw = heading + rng.uniform(-1.7, 1.7) + rng.uniform(0.1, 0.6) * glance
    return (
        np.c_[xy, rng.uniform(1.2, 1.75) + 0.05 * bob],
        yaw,
        rng.uniform(-0.65, -0.05) + rng.uniform(0.05, 0.25) * nod,
    )


def _arc(plan: FloorPlan, frames: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    sight = plan.sights[rng.integers(len(plan.sights))] if plan.sights else np.array([0, 0, 0.5])
    breathe, glance, nod, bob = _wander(rng, frames, 4, 4).T
    radius = rng.uniform(1, 2.8) * (1 + 0.1 * breathe)
    angles = rng.uniform(0, 2 * np.pi) + np.arange(frames) * rng.uniform(0.05, 0.16) / radius.mean()
    xy = sight[:2] + radius[:, None] * np.stack([np.cos(angles), np.sin(angles)], axis=1)
    height = rng.uniform(1.1, 1.7) + 0.08 * bob
    yaw = angles + np.pi + rng.uniform(0.05, 0.4) * glance
    return np.c_[xy, height], yaw, np.arctan2(sight[2] - height, radius) + 0.1 * nod


def _sway(plan: FloorPlan, frames: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    eyes, yaw, pitch = (each[0] for each in _arc(plan, frames, rng))
    glance, nod = _wander(rng, frames, 3, 2).T
    sway = rng.uniform(0.12, 0.35) * _wander(rng, frames, 2.5, 3) * (1, 1, 0.4)
    return eyes + sway, yaw + rng.uniform(0.1, 0.6) * glance, pitch + 0.12 * nod
