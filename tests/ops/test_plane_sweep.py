import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from voxloom.ops.plane_sweep import (
    PATCH,
    Planes,
    aggregation,
    count_agreement,
    cpu,
    match_planes,
    reference,
    search_patches,
)


def noise(*shape):
    return torch.randint(256, shape, dtype=torch.uint8)


def random_warps(count):
    return torch.eye(3, 4) + torch.randn(count, 3, 4) * torch.tensor(
        [[0.01, 0.01, 1, 5]] * 2 + [[1e-4, 1e-4, 0.01, 0.1]]
    )


@pytest.mark.parametrize(("threads", "planes"), [(1, 8), (2, 24)])
def test_sweeping_and_smoothing_equal_the_reference(threads, planes):
    torch.set_num_threads(threads)
    image, sources = noise(30, 141), [noise(30, 141), noise(34, 120), noise(30, 141)]
    image[12:, :40], sources[0][12:, :40] = 250, 250
    warps = random_warps(3)
    warps[2] *= -1  # It faces away.
    surfaces = Planes(torch.rand(30, 141) / 10, torch.rand(30, 141), torch.linspace(0.1, 1, planes))
    costs = cpu.sweep(image, sources, warps, surfaces)
    assert_close(costs, reference.sweep(image, sources, warps, surfaces), atol=5e-3, rtol=0)
    totals = aggregation.smooth(costs, 0.02, 0.1)
    assert_close(totals, reference.smooth(costs, 0.02, 0.1))
    assert_close(aggregation.cheapest(totals, costs), reference.cheapest(totals, costs), atol=1e-3, rtol=0)


def test_a_shifted_image_gives_its_disparity():
    wide = noise(20, 60)
    warp = torch.tensor([[[1.0, 0, 0, 10], [0, 1, 0, 0], [0, 0, 1, 0]]])
    planes = Planes(torch.full((20, 56), 0.1), torch.full((20, 56), 0.5), torch.linspace(0, 1.4, 8))
    found, correlation = match_planes(wide[:, 4:], [wide], warp, planes, step=0.1, jump=1)
    assert_close(found[3:-3, 3:-10], torch.full((14, 43), 0.4), atol=0.01, rtol=0)
    assert correlation[3:-3, 3:-10].min() > 0.6


def test_searching_for_patches_equals_the_reference():
    patches = torch.randn(40, 2 * PATCH + 1, 2 * PATCH + 1)
    patches = functional.normalize(patches - patches.mean(dim=(1, 2), keepdim=True), dim=(1, 2))
    centres = torch.rand(40, 3) * torch.tensor([70, 50, 0.1]) + torch.tensor([-5, -5, 1])
    arguments = patches, noise(40, 60), centres, random_warps(1)[0, :, :2]
    assert_close(search_patches(*arguments), reference.search_patches(*arguments), atol=1e-3, rtol=0)


def test_counting_agreement_equals_the_reference():
    depth, *others = ((2 + torch.rand(size) / 5) * (torch.rand(size) > 0.2) for size in ((20, 41), (20, 41), (24, 30)))
    arguments = depth, others, random_warps(2), 0.05
    votes, errors = count_agreement(*arguments)
    assert votes.max() == 2
    assert_close((votes, errors), reference.count_agreement(*arguments))
