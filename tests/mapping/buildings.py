"""Scenes in which a wrong pose fits well: similar rooms along a corridor, and rows of equal posts."""

import numpy as np
from scipy.spatial.transform import Rotation

from voxloom.datasets.simulated.lidar import Lidar, Solid

TRIPOD = Lidar(beams=90, columns=360, elevation=(-1.0, 1.4), max_range=40.0, noise=0.002)
ROOM = 5.5


def box(low, high):
    low, high = np.array(low, float), np.array(high, float)
    return Solid("box", tuple((low + high) / 2), tuple((high - low) / 2), 0, 0.3)


def pose_at(x, y, z, heading=0.0):
    return np.r_[np.c_[Rotation.from_euler("z", heading).as_matrix(), [x, y, z]], [[0, 0, 0, 1]]]


def offices(rng, rooms=3):
    """A corridor along x, and rooms of one size on its left that differ only in their furniture."""
    end = rooms * ROOM
    solids = [
        box((-1, -3, 2.8), (end + 1, 6, 3)),
        box((-1, -2.2, 0), (end + 1, -2, 3)),
        box((-1, 5, 0), (end + 1, 5.2, 3)),
    ]
    solids += [box((-0.2, -2, 0), (0, 5, 3)), box((end, -2, 0), (end + 0.2, 5, 3))]
    for x in ROOM * np.arange(rooms):
        solids += [box((x - 0.1, 0, 0), (x + 0.1, 5, 3)), box((x, 0, 0), (x + 2, 0.2, 3))]
        solids += [box((x + 3, 0, 0), (x + ROOM, 0.2, 3)), box((x + 2, 0, 2.1), (x + 3, 0.2, 3))]
        for _ in range(3):
            corner = np.array([x + rng.uniform(0.3, 4), rng.uniform(2.8, 4), 0])
            solids.append(box(corner, corner + rng.uniform([0.5, 0.4, 0.6], [1.2, 0.9, 1.9])))
    return solids


def stations(seed, rooms=3, shuffled=False):
    """Tripod scans before each door and in each room, and their true poses."""
    rng = np.random.default_rng(seed)
    solids = offices(rng, rooms)
    places = [(ROOM * room + 2.5, y) for room in range(rooms) for y in (-1, 1.6)]
    poses = [pose_at(*(place + rng.uniform(-0.3, 0.3, 2)), 1.5, rng.uniform(0, 6.28)) for place in places]
    poses = [poses[index] for index in rng.permutation(len(poses))] if shuffled else poses
    return [TRIPOD.scan(solids, (0, 0.2), pose, rng).cloud for pose in poses], np.array(poses)


def passage(posts):
    walls = [box((-300, y - 0.2, 0), (300, y + 0.2, 3)) for y in (-2.2, 2.2)]
    return walls + [box((x - 0.3, y - 0.4, 0), (x + 0.3, y + 0.4, 2)) for x in posts for y in (-1.6, 1.6)]


def wrongly_trusted(found, truth, metres=0.3):
    """The scans that are called good and are not."""
    first = found.statuses.index("tracked")
    errors = np.linalg.norm((found.poses - np.linalg.inv(truth[first]) @ truth)[:, :3, 3], axis=1)
    return [n for n, status in enumerate(found.statuses) if status in ("tracked", "recovered") and errors[n] > metres]
