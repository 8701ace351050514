import numpy as np
import pytest

from voxloom.datasets.simulated.lidar import Lidar, Solid
from voxloom.datasets.simulated.streets import CLASSES, street_scan


@pytest.mark.parametrize("shape", ["box", "cylinder", "ellipsoid"])
def test_rays_land_on_the_surfaces_that_label_them(shape):
    pose = np.array([[0, -1, 0, 1], [1, 0, 0, 2], [0, 0, 1, 1.7], [0, 0, 0, 1.0]])
    solid = Solid(shape, (1, 8, 1), (1, 2, 0.5), 5, 0.5, yaw=np.pi / 2)
    scan = Lidar(noise=0).scan([solid], (3, 0.2), pose, np.random.default_rng(0))
    world = scan.cloud.xyz @ pose[:3, :3].T + pose[:3, 3]
    unit = np.abs(world[scan.labels == 5] - solid.centre) / (2, 1, 0.5)
    round_part = np.linalg.norm(unit[:, : {"box": 1, "cylinder": 2, "ellipsoid": 3}[shape]], axis=1)
    np.testing.assert_allclose(np.maximum(round_part, unit.max(axis=1)), 1, atol=1e-4)
    np.testing.assert_allclose(world[scan.labels == 3, 2], 0, atol=1e-4)
    assert len(unit) > 300
    assert np.ptp(world[scan.labels == 5, 0]) > 3.5  # Both sides of the seam in azimuth were hit.


def test_streets_are_seeded_varied_and_hold_every_class():
    first, again, other = (street_scan(seed) for seed in (0, 0, 1))
    np.testing.assert_array_equal(first.cloud.xyz, again.cloud.xyz)
    assert not np.array_equal(np.bincount(first.labels), np.bincount(other.labels))
    assert set(first.labels) | set(other.labels) == set(range(len(CLASSES)))
