import pytest
import torch
from torch.testing import assert_close

from voxloom.ops.plane_sweep import cpu, reference
from voxloom.ops.plane_sweep.function import match_planes
from voxloom.ops.plane_sweep.reference import Planes


@pytest.mark.parametrize("threads", [1, 2])
def test_sweeping_and_smoothing_equal_the_reference(threads):
    torch.set_num_threads(threads)
    image, *sources = (torch.rand(size) - 0.5 for size in ((20, 141), (20, 141), (24, 120)))
    warps = torch.eye(3, 4) + torch.randn(2, 3, 4) * torch.tensor([[0.01, 0.01, 1, 5]] * 2 + [[1e-4, 1e-4, 0.01, 0.1]])
    arguments = image, sources, warps, Planes(torch.rand(20, 141) / 10, torch.rand(20, 141), torch.linspace(0.1, 1, 9))
    costs = cpu.sweep(*arguments)
    assert_close(costs, reference.sweep(*arguments), atol=1e-3, rtol=0)
    assert_close(cpu.smooth(costs, 0.02, 0.1), reference.smooth(costs, 0.02, 0.1))


def test_a_shifted_image_gives_its_disparity():
    wide = torch.rand(20, 60) - 0.5
    warp = torch.tensor([[[1.0, 0, 0, 10], [0, 1, 0, 0], [0, 0, 1, 0]]])
    planes = Planes(torch.full((20, 56), 0.1), torch.full((20, 56), 0.5), torch.linspace(0, 1.8, 10))
    found, correlation = match_planes(wide[:, 4:], [wide], warp, planes, step=0.1, jump=1)
    assert_close(found[3:-3, 3:-10], torch.full((14, 43), 0.4), atol=0.01, rtol=0)
    assert correlation[3:-3, 3:-10].min() > 0.6
