"""Rasterising, plane sweeping and back-projection, against their references and known answers."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from voxloom import Camera
from voxloom.geometry.camera import look_at, pinhole
from voxloom.ops.back_projection import reference as lifting
from voxloom.ops.back_projection.function import back_project
from voxloom.ops.plane_sweep import cpu as sweeping
from voxloom.ops.plane_sweep import reference as plain_sweeping
from voxloom.ops.plane_sweep.function import match_planes
from voxloom.ops.plane_sweep.reference import Planes
from voxloom.ops.raster import reference as casting
from voxloom.ops.raster.function import rasterize

seeds, threads = st.integers(0, 99), st.integers(1, 2)


def camera_at(eye):
    return Camera(pinhole(9, 10, 6, 4.5), look_at(eye, (0.1, 0.2, 0.3)), 13, 10)


@given(seed=seeds, threads=threads)
def test_rasterising_equals_ray_casting_also_for_triangles_that_pass_the_camera(seed, threads):
    torch.manual_seed(seed)
    torch.set_num_threads(threads)
    scene = 2 * torch.randn(24, 3).double(), torch.arange(24).view(8, 3), camera_at(torch.randn(3))
    assert_close(rasterize(*scene), casting.rasterize(*scene))


@given(seed=seeds, threads=threads)
def test_back_projection_equals_the_reference_with_its_gradient(seed, threads):
    torch.manual_seed(seed)
    torch.set_num_threads(threads)
    features = torch.randn(3, 5, 10, 13, requires_grad=True)
    projections = torch.stack([camera_at(6 * torch.rand(3) + 2).projection for _ in range(3)]).float()
    ours, theirs = (function(features, projections, (7, 6, 9)) for function in (back_project, lifting.back_project))
    assert theirs[1].any()
    assert_close(ours, theirs)
    weights = torch.randn_like(ours[0])
    assert_close(*(torch.autograd.grad((total * weights).sum(), features) for total, _ in (ours, theirs)))


def test_a_voxel_takes_its_nearest_pixel():
    features, camera = torch.randn(1, 1, 10, 13), camera_at((3.3, 8.1, 4.7))
    total, count = back_project(features, camera.projection[None].float(), (4, 4, 4))
    expected, _, seen = camera.look_up(features[0, 0], torch.cartesian_prod(*[torch.arange(4)] * 3))
    assert_close((total.flatten(), count.flatten()), (expected * seen, seen.float()))


@pytest.mark.parametrize("threads", [1, 2])
def test_sweeping_and_smoothing_equal_the_reference(threads):
    torch.set_num_threads(threads)
    image, *sources = (torch.rand(size) - 0.5 for size in ((20, 141), (20, 141), (24, 120)))
    warps = torch.eye(3, 4) + torch.randn(2, 3, 4) * torch.tensor([[0.01, 0.01, 1, 5]] * 2 + [[1e-4, 1e-4, 0.01, 0.1]])
    arguments = image, sources, warps, Planes(torch.rand(20, 141) / 10, torch.rand(20, 141), torch.linspace(0.1, 1, 9))
    costs = sweeping.sweep(*arguments)
    assert_close(costs, plain_sweeping.sweep(*arguments), atol=1e-3, rtol=0)
    assert_close(sweeping.smooth(costs, 0.02, 0.1), plain_sweeping.smooth(costs, 0.02, 0.1))


def test_a_shifted_image_gives_its_disparity():
    wide = torch.rand(20, 60) - 0.5
    warp = torch.tensor([[[1.0, 0, 0, 10], [0, 1, 0, 0], [0, 0, 1, 0]]])
    planes = Planes(torch.full((20, 56), 0.1), torch.full((20, 56), 0.5), torch.linspace(0, 1.8, 10))
    found, correlation = match_planes(wide[:, 4:], [wide], warp, planes, step=0.1, jump=1)
    assert_close(found[3:-3, 3:-10], torch.full((14, 43), 0.4), atol=0.01, rtol=0)
    assert correlation[3:-3, 3:-10].min() > 0.6
