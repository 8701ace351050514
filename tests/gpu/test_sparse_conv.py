"""The Triton kernels of sparse convolution against the reference."""

import copy
import sys

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from tests.gpu.conftest import kernels_of
from tests.gpu.pretend import pretended_gpu
from tests.nn.test_convolution import random_voxels, seeds
from tests.nn.test_precision import SETTINGS
from voxloom import SparseVoxels, nn
from voxloom.ops.kernel_map import build
from voxloom.ops.runtime import selfcheck
from voxloom.ops.sparse_conv import choice, plan
from voxloom.segment.backbones.architectures import build_backbone

gpu = pytest.importorskip("voxloom.ops.sparse_conv.gpu")
KERNELS = kernels_of(gpu)
TYPES = [torch.float32, torch.float16, torch.bfloat16]
LAYERS = [
    lambda a, b: nn.SubmanifoldConv3d(a, b, (3, 1, 3)),
    lambda a, b: nn.StridedConv3d(a, b),
    lambda a, b: nn.SubmanifoldConv3d(a, b, 1),
]
needs_a_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


def check(layer, x, device, dtype):
    """Compare with float64 on the CPU, from the same rounded numbers. Triton's kernels serve, with no fallback."""
    layer, features = layer.to(dtype), x.features.detach().to(dtype)
    exact_layer, exact_x = copy.deepcopy(layer).double(), x.with_features(features.double().requires_grad_())
    exact = exact_layer(exact_x).features
    probe = torch.randn_like(exact).to(dtype)
    expected = exact, *torch.autograd.grad(exact, [exact_x.features, exact_layer.weight], probe.double())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(choice, "kernels_for", lambda *_: choice.Kernels(gpu.convolve, gpu.weight_gradient))
        patch.setattr(build, "cpu", build.gpu)
        x = SparseVoxels(x.coords, features.to(device).requires_grad_())
        out = layer.to(device)(x).features
        found = out, *torch.autograd.grad(out, [x.features, layer.weight], probe.to(device))
    assert {each.dtype for each in found} == {dtype}
    precision = max(4 * torch.finfo(dtype).eps, 1e-4)
    assert_close([each.cpu().double() for each in found], expected, rtol=precision, atol=precision)


@pytest.mark.parametrize("dtype", TYPES)
@settings(max_examples=5)
@given(seed=seeds, layer=st.sampled_from(LAYERS), widths=st.sampled_from([(3, 20), (32, 16), (40, 1), (96, 48)]))
def test_values_and_gradients(device, dtype, seed, layer, widths):
    check(layer(*widths), random_voxels(seed, 0.04, widths[0]), device, dtype)


@pytest.mark.parametrize(("fill", "size"), [(0, 3), (0.02, 5), (0.2, (1, 1, 3))], ids=["empty", "wide mask", "splits"])
def test_edges(device, fill, size):
    check(nn.SubmanifoldConv3d(4, 5, size), random_voxels(1, fill, 4), device, torch.float32)


@pytest.mark.parametrize("architecture", [80, 90])
@pytest.mark.parametrize(("dtype", "widths"), [*((each, (256, 256)) for each in TYPES), (torch.float16, (5, 19))])
def test_kernels_compile(compile_for, architecture, dtype, widths):
    x, compiled = random_voxels(0, 0.05, widths[0], dtype), compile_for(architecture)
    conv = nn.SubmanifoldConv3d(*widths).to(dtype)
    kernel_map = conv.route(x)[1]
    gpu.weight_gradient(x.features, gpu.convolve(x.features, conv.weight, kernel_map), kernel_map)
    assert len(compiled) == 2
    for kernel in compiled:
        assert kernel.asm["cubin"] and f"sm_{architecture}" in kernel.asm["ptx"]
        assert ("mma" in kernel.asm["ptx"]) == (dtype != torch.float32), "tensor cores, but no TF32 unasked"
        assert kernel.metadata.shared <= 99 * 1024, "the shared memory of consumer cards"


def test_a_run_of_offsets_leaves_the_other_pairs_out(device):
    x, conv = random_voxels(1, 0.03, 4), nn.SubmanifoldConv3d(4, 5)
    features, weight, gradient = x.features.detach(), conv.weight.detach()[3:9], torch.randn(len(x), 5)
    here, there = (conv.route(each)[1].offsets(3, 9) for each in (x, x.to(device)))
    for tuned, plain, other in zip(
        (gpu.convolve, gpu.weight_gradient), choice.REFERENCE, (weight, gradient), strict=True
    ):
        assert_close(tuned(features.to(device), other.to(device), there).cpu(), plain(features, other, here))


def test_sorting_by_mask_spares_products():
    x = random_voxels(0, 0.1, 1)
    kernel_map = nn.SubmanifoldConv3d(1, 1, (3, 3, 1)).route(x)[1]
    layout = plan.plan(kernel_map)
    assert int((layout.sources >= 0).sum()) == kernel_map.bounds[-1]
    assert int(layout.counts.sum()) < 0.8 * layout.offsets.numel()


@pytest.mark.parametrize("fault", [None, "wrong", "crash", "absent"])
def test_kernels_are_trusted_only_after_their_self_check(device, monkeypatch, caplog, fault):
    right = gpu.weight_gradient
    monkeypatch.setattr(selfcheck, "_warned", set())
    if fault == "absent":
        monkeypatch.setitem(sys.modules, gpu.__name__, None)
    elif fault:
        monkeypatch.setattr(gpu, "weight_gradient", lambda *each: right(*each) * (1.02 if fault == "wrong" else None))
    noise = torch.get_rng_state()
    chosen = [
        choice.gpu_kernels.__wrapped__(device, torch.float32, 4, outputs, "weight_gradient") for outputs in (5, 6)
    ]
    assert chosen == [None if fault else gpu] * 2
    assert caplog.text.count("failed its self-check") == bool(fault)
    assert torch.equal(torch.get_rng_state(), noise)


@pytest.mark.parametrize("capability", [(7, 5), (8, 0)])
def test_only_kernels_that_are_needed_and_fast_are_compiled(monkeypatch, capability):
    tried = []
    monkeypatch.setattr(choice, "gpu_kernels", lambda *case, tolerance: tried.append(case[2:]))
    x, layer = random_voxels(1, 0.1, 4), nn.SubmanifoldConv3d(4, 5)
    with pretended_gpu(capability):
        out = layer.cuda()(x.with_features(x.features.detach()).to("cuda")).features
        forward = tried.copy()
        out.sum().backward()
    assert forward == [(4, 5, "convolve")] * (capability >= (8, 0))
    assert tried == [*forward, (4, 5, "weight_gradient")] * (capability >= (8, 0))


@needs_a_gpu
@pytest.mark.parametrize("settings", SETTINGS, ids=lambda each: each.architecture)
def test_a_network_computes_the_same_on_a_gpu(settings, caplog):
    network, x = build_backbone(settings, 4, 5).eval(), random_voxels(1, 0.3, 4)
    results = []
    for place in ("cpu", "cuda"):
        logits = network.to(place)(x.to(place)).logits
        gradients = torch.autograd.grad(logits.square().mean(), list(network.parameters()))
        results.append([each.cpu() for each in (logits, *gradients)])
    assert_close(*results, rtol=1e-3, atol=1e-4)
    with torch.autocast("cuda", torch.float16):
        assert_close(network(x.to("cuda")).logits.float().cpu(), results[0][0], rtol=0.02, atol=0.02)
    assert "self-check" not in caplog.text


@needs_a_gpu
def test_building_a_map_and_convolving_never_wait_for_the_gpu():
    x, layer = random_voxels(1, 0.3, 4).to("cuda"), nn.SubmanifoldConv3d(4, 4, 5).cuda()
    nn.SubmanifoldConv3d(4, 4).cuda()(x).features.sum().backward(retain_graph=True)  # Checks the cells and the kernels.
    torch.cuda.set_sync_debug_mode("error")
    try:
        layer(x).features.sum().backward(inputs=[x.features, layer.weight])
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert layer.weight.grad.any()
