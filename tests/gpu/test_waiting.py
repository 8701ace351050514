"""Layers on a pretended GPU: the CPU's answers, and no wait for the device but those that the manual lists."""

import collections
import copy

import pytest
import torch
from torch.testing import assert_close

import voxloom.compat.spconv as spconv
from tests.compat.networks import cloud, unet
from tests.gpu.pretend import pretended_gpu
from tests.nn.test_convolution import random_voxels
from voxloom import SparseVoxels, nn
from voxloom.ops.sparse_conv import choice
from voxloom.segment.backbones.minkunet import NetworkSettings, build_network

NEW_INPUT = 2
"""The bounds of its cells, and whether one repeats."""


def segmenter(architecture):
    settings = NetworkSettings(
        architecture=architecture, stem=4, encoder=(4,) * 4, decoder=(4,) * 4, blocks=1, dropout=0
    )
    x = random_voxels(1, 0.2, 3)
    return build_network(settings, 3, 2).eval(), x.features, x.coords, lambda net, *x: net(SparseVoxels(*x)).logits


def pooling():
    x, layers = random_voxels(1, 0.2, 3), [nn.MaxPool3d(3, stride=2), nn.AvgPool3d(), nn.SubmanifoldConv3d(3, 2)]
    network = torch.nn.Sequential(*layers, nn.GlobalAvgPool())
    return network, x.features, x.coords, lambda net, *x: net(SparseVoxels(*x))


def stand_in(seed):
    features, indices, *sizes = cloud(seed)
    last = spconv.SparseConvTranspose3d(4, 2, 2, 2), spconv.SparseAvgPool3d(3, 2), spconv.SparseGlobalMaxPool()
    network = spconv.SparseSequential(unet(spconv), *last).eval()
    return network, features, indices, lambda net, i, f: net(spconv.SparseConvTensor(f, i, *sizes))


# Each set of cells that a layer makes adds one wait, for its size. Repeated cells are such a set.
CASES = {
    "minkunet": (lambda: segmenter("minkunet"), NEW_INPUT + 4),
    "spvcnn": (lambda: segmenter("spvcnn"), NEW_INPUT + 4),
    "pooling": (pooling, NEW_INPUT + 2),
    "stand-in": (lambda: stand_in(0), NEW_INPUT + 4),
    "stand-in with repeated cells": (lambda: stand_in(2), NEW_INPUT + 5),
}


def answers(network, features, coords, call):
    features = features.detach().requires_grad_()
    out = call(network, coords, features)
    return out, *torch.autograd.grad(out.square().sum(), [features, *network.parameters()])


@pytest.mark.parametrize("case", CASES)
def test_answers_are_those_of_the_cpu(monkeypatch, case):
    monkeypatch.setattr(choice, "gpu_kernels", lambda *_, **__: None)
    network, features, coords, call = CASES[case][0]()
    expected = answers(network, features, coords, call)
    with pretended_gpu():
        found = answers(copy.deepcopy(network).cuda(), features.cuda(), coords.cuda(), call)
        assert all(each.is_cuda for each in found)
    assert_close(found, expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_only_new_cells_are_waited_for(monkeypatch, case, training):
    gpu, launches = pytest.importorskip("voxloom.ops.sparse_conv.gpu"), []
    for name in ("implicit_gemm", "outer_products"):
        monkeypatch.setattr(gpu, name, collections.defaultdict(lambda: lambda *_, **__: launches.append(1)))
    monkeypatch.setattr(choice, "gpu_kernels", lambda *_, **__: gpu)
    network, features, coords, call = CASES[case][0]()
    with pretended_gpu() as device:
        network = network.cuda().train(training)
        with torch.inference_mode(not training):
            features, coords = features.detach().cuda(), coords.cuda()
            device.waits.clear()
            answers(network, features, coords, call) if training else call(network, coords, features)
    assert launches and len(device.waits) == CASES[case][1], device.waits


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_indices_that_change_in_place_get_new_maps(monkeypatch, mode):
    monkeypatch.setattr(choice, "gpu_kernels", lambda *_, **__: None)
    features, indices, *sizes = cloud(0)
    with pretended_gpu(), mode():
        layer = spconv.SubMConv3d(5, 5, 3).cuda()
        y = layer(spconv.SparseConvTensor(features.cuda(), indices.cuda(), *sizes))
        y.indices[:, 1:] //= 2
        results = layer(y).features, layer(spconv.SparseConvTensor(y.features, y.indices.clone(), *sizes)).features
    assert_close(*results)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x + torch.ones(3),
        lambda x: (2 * x)[1:].numpy(),
        lambda x: torch.ones(3)[x.long()],
        lambda x: torch.rand(3, device=x.device, generator=torch.Generator()),
    ],
)
def test_the_pretence_notices_mistakes(mistake):
    with pretended_gpu():
        mistake(torch.ones(3, device="cuda").cpu())
        with pytest.raises((RuntimeError, TypeError), match="device"):
            mistake(torch.ones(3, device="cuda"))
