import torch

from voxloom import Camera, Frame
from voxloom.geometry.camera import look_at, pinhole
from voxloom.reconstruct import fuse


def test_a_speck_stays_only_if_a_second_view_confirms_it():
    camera = Camera(pinhole(60, 60, 31.5, 23.5), look_at((0, 0, 0), (0, 1, 0)), 64, 48)
    wall = torch.full((48, 64), 2.0) * (torch.arange(64) < 32)
    speckled = wall.clone()
    speckled[20:28, 44:52] = 1.01

    def has_speck(*depths, **options):
        volume = fuse([Frame(camera, depth=depth) for depth in depths], 0.02, exact_poses=True)
        return bool((volume.mesh(**options).xyz[:, 1] < 1.5).any())

    assert not has_speck(speckled, wall)
    assert has_speck(speckled, speckled) and has_speck(speckled) and has_speck(speckled, wall, min_views=1)
