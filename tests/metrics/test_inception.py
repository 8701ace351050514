"""The table-driven network against Inception v3 written out layer by layer, as FID defines it."""

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from voxloom.metrics.inception import Inception


def plain_inception(weights, images):
    """The features, and the shape after each block."""

    def run(x, block, *layers, stride=1, padded=True):
        """Some convolutions in turn, of which the last has the stride."""
        for layer in layers:
            name, step = f"{block}.{layer}".lstrip("."), stride if layer == layers[-1] else 1
            kernel = weights[f"{name}.conv.weight"]
            padding = [side // 2 if padded and step == 1 else 0 for side in kernel.shape[2:]]
            statistics = (weights[f"{name}.bn.{key}"] for key in ("running_mean", "running_var", "weight", "bias"))
            x = functional.batch_norm(functional.conv2d(x, kernel, None, step, padding), *statistics, eps=1e-3).relu()
        return x

    def numbered(name, count):
        return [f"{name}_{number}" for number in range(1, count + 1)]

    def halved(x):
        return functional.max_pool2d(x, 3, 2)

    def mixed(x, block, *middle, pooled=None):
        pooled = functional.avg_pool2d(x, 3, 1, 1, count_include_pad=False) if pooled is None else pooled
        return joined(run(x, block, "branch1x1"), *middle, run(pooled, block, "branch_pool"))

    def joined(*branches):
        shapes.append((sum(branch.shape[1] for branch in branches), *branches[0].shape[2:]))
        return torch.cat(branches, dim=1)

    shapes = []
    x = 2 * functional.interpolate(images, (299, 299), mode="bilinear", align_corners=False) - 1
    x = run(run(x, "", "Conv2d_1a_3x3", stride=2), "", "Conv2d_2a_3x3", padded=False)
    x = halved(run(x, "", "Conv2d_2b_3x3"))
    x = halved(run(x, "", "Conv2d_3b_1x1", "Conv2d_4a_3x3", padded=False))
    for block in ("Mixed_5b", "Mixed_5c", "Mixed_5d"):
        x = mixed(x, block, run(x, block, *numbered("branch5x5", 2)), run(x, block, *numbered("branch3x3dbl", 3)))
    double = run(x, "Mixed_6a", *numbered("branch3x3dbl", 3), stride=2)
    x = joined(run(x, "Mixed_6a", "branch3x3", stride=2), double, halved(x))
    for block in ("Mixed_6b", "Mixed_6c", "Mixed_6d", "Mixed_6e"):
        x = mixed(x, block, run(x, block, *numbered("branch7x7", 3)), run(x, block, *numbered("branch7x7dbl", 5)))
    sevens = run(x, "Mixed_7a", *numbered("branch7x7x3", 4), stride=2)
    x = joined(run(x, "Mixed_7a", *numbered("branch3x3", 2), stride=2), sevens, halved(x))
    for block in ("Mixed_7b", "Mixed_7c"):
        single, double = run(x, block, "branch3x3_1"), run(x, block, *numbered("branch3x3dbl", 2))
        forks = [run(single, block, f"branch3x3_2{end}") for end in "ab"]
        forks += [run(double, block, f"branch3x3dbl_3{end}") for end in "ab"]
        x = mixed(x, block, *forks, pooled=functional.max_pool2d(x, 3, 1, 1) if block == "Mixed_7c" else None)
    return x.mean(dim=(2, 3)), shapes


@pytest.fixture(scope="module")
def network():
    """With weights that keep activations near one, so that every layer shows in the features."""
    generator, network = torch.Generator().manual_seed(0), Inception().eval().requires_grad_(False)
    for name, value in network.state_dict().items():
        if name.endswith("conv.weight"):
            torch.nn.init.kaiming_normal_(value, generator=generator)
        elif name.endswith(("bn.weight", "running_var")):
            value.uniform_(0.8, 1.2, generator=generator)
        elif name.endswith(("bn.bias", "running_mean")):
            value.normal_(0, 0.1, generator=generator)
    return network


def test_the_features_are_those_of_the_plain_network(network):
    image = torch.rand(1, 3, 20, 12)
    expected, shapes = plain_inception(network.state_dict(), image)
    assert shapes == [
        *[(256, 35, 35), (288, 35, 35), (288, 35, 35)],
        *[(768, 17, 17)] * 5,
        *[(1280, 8, 8), (2048, 8, 8), (2048, 8, 8)],
    ]
    assert_close(network(image), expected, rtol=1e-4, atol=1e-4)
    assert (network(1 - image) - expected).abs().mean() > 1e-3


def test_the_weights_have_the_published_size_and_orientations(network):
    assert sum(parameter.numel() for parameter in network.parameters()) == 21_785_568
    kernels = {
        "Mixed_5b.branch5x5_2": (64, 48, 5, 5),
        "Mixed_6b.branch7x7_2": (128, 128, 1, 7),
        "Mixed_6e.branch7x7dbl_2": (192, 192, 7, 1),
        "Mixed_7a.branch7x7x3_3": (192, 192, 7, 1),
        "Mixed_7c.branch3x3_2a": (384, 384, 1, 3),
    }
    assert {name: tuple(network.get_parameter(f"{name}.conv.weight").shape) for name in kernels} == kernels
