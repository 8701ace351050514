"""Sixteen-bit convolution on the CPU. Without AVX-512 BF16, its one instruction is spelled out in others."""

import pytest
import torch
from hypothesis import given
from torch.testing import assert_close

from tests.nn.test_convolution import channels, fills, random_voxels, seeds
from voxloom import nn
from voxloom.ops.runtime import simd
from voxloom.ops.sparse_conv import choice, reference
from voxloom.ops.sparse_conv.function import sparse_conv
from voxloom.segment.backbones.minkunet import NetworkSettings, build_network


@pytest.fixture
def native(monkeypatch):
    """Choose kernels as a processor with native bfloat16 would."""
    choice.CPU_BFLOAT16.convolve(*operands(0, 0.1, 2, 2, torch.bfloat16))  # Compiled for this one, before the pretence.
    monkeypatch.setattr(simd, "NATIVE_BFLOAT16", True)
    choice.has_native_bfloat16.cache_clear()
    yield
    choice.has_native_bfloat16.cache_clear()


def operands(seed, fill, inputs, outputs, dtype):
    x, conv = random_voxels(seed, fill, inputs, dtype), nn.SubmanifoldConv3d(inputs, outputs).to(dtype)
    return x.features, conv.weight, conv.route(x)[1]


@given(seeds, fills, channels, channels)
def test_values_and_gradients_are_rounded_once(seed, fill, inputs, outputs):
    for dtype, is_native in [(torch.bfloat16, True), (torch.bfloat16, False), (torch.float16, False)]:
        features, weight, kernel_map = operands(seed, fill, inputs, outputs, dtype)
        probe = torch.randn(len(features), outputs).to(dtype)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(choice, "has_native_bfloat16", is_native.__bool__)
            out = sparse_conv(features, weight, kernel_map)
            found = out, torch.autograd.grad(out, [features, weight], probe)
        exact = reference.convolve(features.double(), weight.double(), kernel_map).to(dtype)
        expected = exact, torch.autograd.grad(exact, [features, weight], probe)
        assert_close(found, expected, rtol=2 * torch.finfo(dtype).eps, atol=1e-4)


def test_float32_is_narrowed_only_under_autocast(native):
    features, weight, kernel_map = operands(0, 0.3, 7, 20, torch.float32)
    full = sparse_conv(features, weight, kernel_map)
    assert_close(full, reference.convolve(features, weight, kernel_map))
    with torch.autocast("cpu", torch.bfloat16):
        narrow = sparse_conv(features, weight, kernel_map)
    assert narrow.dtype == torch.bfloat16
    assert_close(narrow.float(), full, rtol=0, atol=0.02)


def test_a_network_trains_under_autocast(native):
    settings = NetworkSettings(architecture="spvcnn", stem=8, encoder=(8,) * 4, decoder=(8,) * 4, blocks=1, dropout=0)
    network, x, results = build_network(settings, 3, 4).eval(), random_voxels(1, 0.3, 3), []
    for narrow in (False, True):
        with torch.autocast("cpu", torch.bfloat16, enabled=narrow):
            output = network(x)
        gradients = torch.autograd.grad(output.logits.float().square().mean(), list(network.parameters()))
        results.append([output.logits.detach().float(), torch.cat([each.flatten() for each in gradients])])
    assert output.bottleneck.features.dtype == torch.bfloat16
    for full, narrowed in zip(*results, strict=True):
        assert (narrowed - full).norm() < 0.05 * full.norm()
