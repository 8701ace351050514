"""Two sweeps of one simulated street, with the true pose between them."""

import numpy as np
from scipy.spatial.transform import Rotation

from voxloom.datasets.labelled import LabelledCloud
from voxloom.datasets.simulated.lidar import Lidar
from voxloom.datasets.simulated.streets import ROAD, mirrored, street_side


def street_pair(
    seed: int, lidar: Lidar | None = None, *, apart: float = 8.0, turn: float = 0.1
) -> tuple[LabelledCloud, LabelledCloud, np.ndarray]:
    """A source, a target and the (4, 4) `target_from_source`. The source stands `apart` metres on, and is turned."""
    rng = np.random.default_rng(seed)
    half_width = rng.uniform(4.0, 7.0)
    solids = [*street_side(rng, -70, 70, half_width), *map(mirrored, street_side(rng, -70, 70, half_width))]
    poses = np.tile(np.eye(4), (2, 1, 1))
    for pose, x, heading in zip(poses, (apart / 2, -apart / 2), (turn, 0.0), strict=True):
        pose[:3, :3] = Rotation.from_euler("xyz", [*rng.normal(0, 0.008, 2), heading]).as_matrix()
        pose[:3, 3] = x, rng.uniform(-1, 1), rng.uniform(1.65, 1.9)
    source, target = ((lidar or Lidar()).scan(solids, (ROAD, 0.2), pose, rng) for pose in poses)
    return source, target, np.linalg.inv(poses[1]) @ poses[0]
