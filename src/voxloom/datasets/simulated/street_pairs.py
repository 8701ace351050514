"""Sweeps of one simulated street from several viewpoints, with their true poses."""

import numpy as np
from scipy.spatial.transform import Rotation

from voxloom.datasets.labelled import LabelledCloud
from voxloom.datasets.simulated.lidar import Lidar, Solid
from voxloom.datasets.simulated.streets import CLASSES, ROAD, car, mirrored, street_side
from voxloom.geometry.poses import pose_of

_LANE, _SLOT = 2.9, 10.0
"""The width of a lane, and the length of it that one vehicle has, in metres."""


def street_pair(
    seed: int, lidar: Lidar | None = None, *, apart: float = 8.0, turn: float = 0.1, traffic: float = 0.0
) -> tuple[LabelledCloud, LabelledCloud, np.ndarray]:
    """A source, a target and the (4, 4) `target_from_source`. The source stands `apart` metres on, and is turned.

    `traffic` is the share of the lanes on both sides that is taken by vehicles which keep pace with the scanner.
    """
    rng = np.random.default_rng(seed)
    solids = _street(rng)
    poses = np.tile(np.eye(4), (2, 1, 1))
    for pose, x, heading in zip(poses, (apart / 2, -apart / 2), (turn, 0.0), strict=True):
        pose[:3, :3] = Rotation.from_euler("xyz", [*rng.normal(0, 0.008, 2), heading]).as_matrix()
        pose[:3, 3] = x, rng.uniform(-1, 1), rng.uniform(1.65, 1.9)
    source, target = (
        (lidar or Lidar()).scan([*solids, *_convoy(seed, pose[0, 3], traffic)], (ROAD, 0.2), pose, rng)
        for pose in poses
    )
    return source, target, np.linalg.inv(poses[1]) @ poses[0]


def viewpoint(seed: int, along: float) -> np.ndarray:
    """The (4, 4) `world_from_lidar` of the sweep that is taken so many metres along a street."""
    rng = np.random.default_rng([seed, round(abs(along) * 100), along < 0])
    rotation = Rotation.from_euler("xyz", rng.normal(0, [0.008, 0.008, 0.1])).as_matrix()
    return pose_of(rotation, (along, rng.uniform(-1.2, 1.2), rng.uniform(1.65, 1.9)))


def street_view(seed: int, along: float) -> LabelledCloud:
    """The sweep from a `viewpoint`. Each street has a sensor of its own, and some have traffic."""
    rng = np.random.default_rng(seed)
    solids = [*_street(rng), *_convoy(seed, along, rng.choice([0.0, 0.0, 0.15, 0.4]))]
    elevation = np.radians(-24), np.radians(rng.uniform(2, 12))
    lidar = Lidar(beams=int(rng.choice([32, 48, 64])), columns=600, elevation=elevation)
    return lidar.scan(solids, (ROAD, 0.2), viewpoint(seed, along), np.random.default_rng([seed, round(abs(along))]))


def _street(rng: np.random.Generator) -> list[Solid]:
    half_width = rng.uniform(4.0, 7.0)
    return [*street_side(rng, -70, 70, half_width), *map(mirrored, street_side(rng, -70, 70, half_width))]


def _convoy(seed: int, along: float, share: float) -> list[Solid]:
    """Cars and lorries in the lanes beside a scanner, at the same places relative to it wherever it is."""
    rng, solids = np.random.default_rng([seed, 0xC0]), []
    for y in (-_LANE, _LANE):
        for slot in np.arange(-4.0, 5.0)[rng.random(9) < share]:
            x, length, height = (
                along + _SLOT * (slot + rng.uniform(-0.1, 0.1)),
                rng.uniform(5, 8),
                rng.uniform(2.4, 3.8),
            )
            lorry = Solid(
                "box", (x, y, 0.3 + height / 2), (length / 2, 1.15, height / 2), CLASSES.names.index("car"), 0.4
            )
            solids += [lorry] if rng.random() < 0.5 else car(rng, x, y)
    return solids
