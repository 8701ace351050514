import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from tests.ops.test_raster import camera_at
from voxloom.ops.back_projection import reference
from voxloom.ops.back_projection.function import back_project

seeds, threads = st.integers(0, 99), st.integers(1, 2)


@given(seed=seeds, threads=threads)
def test_back_projection_equals_the_reference_with_its_gradient(seed, threads):
    torch.manual_seed(seed)
    torch.set_num_threads(threads)
    features = torch.randn(3, 5, 10, 13, requires_grad=True)
    projections = torch.stack([camera_at(6 * torch.rand(3) + 2).projection for _ in range(3)]).float()
    ours, theirs = (function(features, projections, (7, 6, 9)) for function in (back_project, reference.back_project))
    assert theirs[1].any()
    assert_close(ours, theirs)
    weights = torch.randn_like(ours[0])
    assert_close(*(torch.autograd.grad((total * weights).sum(), features) for total, _ in (ours, theirs)))


def test_a_voxel_takes_its_nearest_pixel():
    features, camera = torch.randn(1, 1, 10, 13), camera_at((3.3, 8.1, 4.7))
    total, count = back_project(features, camera.projection[None].float(), (4, 4, 4))
    expected, _, seen = camera.look_up(features[0, 0], torch.cartesian_prod(*[torch.arange(4)] * 3))
    assert_close((total.flatten(), count.flatten()), (expected * seen, seen.float()))
