"""The Triton kernel of back-projection against the reference."""

import pytest
import torch
from torch.testing import assert_close

from tests.gpu.conftest import kernels_of
from voxloom.ops.back_projection import checked, reference

gpu = pytest.importorskip("voxloom.ops.back_projection.gpu")
KERNELS = kernels_of(gpu)


@pytest.mark.parametrize(("frames", "channels"), [(1, 1), (5, 8), (4, 40)])
def test_values_and_gradients(device, frames, channels):
    features, shape = torch.randn(frames, channels, 5, 9), (7, 5, 6)
    projections = 0.3 * torch.randn(frames, 3, 4) + torch.tensor([[3.0, 0, 0, -2], [0, 3, 0, -2], [0, 0, 1, -1]])
    probe, results = torch.randn(channels, *shape), []
    for call, place in [(gpu.BackProject.apply, device), (reference.back_project, "cpu")]:
        images = features.to(place).requires_grad_()
        total, count = call(images, projections, shape)
        results.append([each.cpu() for each in (total, count, *torch.autograd.grad(total, images, probe.to(place)))])
    assert 0 < results[1][1].mean() < frames
    assert_close(*results, rtol=1e-4, atol=1e-4)


def test_the_self_check(device, monkeypatch):
    with torch.inference_mode():
        assert checked.gpu_kernels.__wrapped__(device) is gpu
    right = gpu._launch
    monkeypatch.setattr(gpu, "_launch", lambda images, cameras, *rest: right(images, cameras + 1, *rest))
    assert checked.gpu_kernels.__wrapped__(device) is None


@pytest.mark.parametrize("architecture", [80, 90])
def test_kernels_compile(compile_for, architecture):
    compiled, features = compile_for(architecture), torch.ones(2, 32, 4, 4, requires_grad=True)
    gpu.BackProject.apply(features, torch.ones(2, 3, 4), (2, 2, 2))[0].sum().backward()
    assert [bool(kernel.asm["cubin"]) for kernel in compiled] == [True, True]
