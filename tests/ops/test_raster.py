import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from voxloom import Camera
from voxloom.geometry.camera import look_at, pinhole
from voxloom.ops.raster import reference
from voxloom.ops.raster.function import rasterize

seeds, threads = st.integers(0, 99), st.integers(1, 2)


def camera_at(eye):
    return Camera(pinhole(9, 10, 6, 4.5), look_at(eye, (0.1, 0.2, 0.3)), 13, 10)


@given(seed=seeds, threads=threads)
def test_rasterising_equals_ray_casting_also_for_triangles_that_pass_the_camera(seed, threads):
    torch.manual_seed(seed)
    torch.set_num_threads(threads)
    scene = 2 * torch.randn(24, 3).double(), torch.arange(24).view(8, 3), camera_at(torch.randn(3))
    assert_close(rasterize(*scene), reference.rasterize(*scene))
