"""The layers under `torch.compile`, `deepcopy` and activation checkpointing."""

import copy
import pickle

import pytest
import torch
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from tests.nn.test_convolution import random_voxels
from voxloom import nn, ops
from voxloom.nn.linear import Linear
from voxloom.ops.attention import attention, cut_into_runs
from voxloom.ops.concatenate import concatenate


class EveryLayer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.fine = torch.nn.Sequential(nn.SubmanifoldConv3d(3, 8), nn.BatchNorm(8), nn.ReLU())
        self.coarse = torch.nn.Sequential(
            nn.ConvBlock(nn.StridedConv3d(8, 8)), nn.MaxPool3d(), nn.TransposedConv3d(8, 8), nn.TransposedConv3d(8, 8)
        )
        self.qkv, self.pools = Linear(16, 24), torch.nn.Sequential(nn.AvgPool3d(), nn.GlobalAvgPool())

    def forward(self, x, features):
        x, coords = self.fine(x.with_features(features)), x.coords
        qkv = self.qkv(concatenate(x.features, self.coarse(x).features)).unflatten(1, (3, 2, 4))
        x = x.with_features(attention(qkv, cut_into_runs(torch.arange(len(x)), [len(x)], 64)).sin().square())
        return self.pools(x) + ops.voxels_to_points(x, coords[:, 1:] + 0.4, batch=coords[:, 0]).mean()


def results(network, call, seed=1):
    x = random_voxels(seed, 0.1, 3)
    out = call(x, x.features)
    network.zero_grad()
    out.square().sum().backward()
    return out, x.features.grad, [each.grad for each in network.parameters()]


def test_a_compiled_network_gives_the_same_for_any_number_of_voxels():
    network, graphs = EveryLayer(), []
    twin = copy.deepcopy(network)
    compiled = torch.compile(twin, backend=lambda graph, _: graphs.append(graph.code) or graph)
    for seed in (1, 2):
        assert_close(results(twin, compiled, seed), results(network, network, seed))
    assert_close(twin.state_dict(), network.state_dict())
    x = random_voxels(4, 0.1, 3)
    with torch.no_grad():
        assert_close(compiled.eval()(x, x.features), network.eval()(x, x.features))
    assert any("sin" in code for code in graphs), "what lies between the layers is compiled"


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
def test_a_copy_of_a_used_network_is_equal_and_independent(duplicate):
    network = EveryLayer().eval()
    expected = duplicate(results(network, network)[1:])
    twin = duplicate(network)
    for parameter in network.parameters():
        parameter.data.zero_()
    assert_close(results(twin, twin)[1:], expected)
    with torch.no_grad():
        x = twin.fine(random_voxels(1, 0.1, 3))
        assert_close(twin.coarse(duplicate(x)).features, twin.coarse(x).features)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_changes_no_gradient(reentrant):
    network = EveryLayer()
    expected = results(network, network)
    assert_close(results(network, lambda *given: checkpoint(network, *given, use_reentrant=reentrant)), expected)


def test_a_block_is_checkpointed_with_voxels_in_and_out():
    x, block = random_voxels(1, 0.1, 4), nn.ConvBlock(nn.SubmanifoldConv3d(4, 4))
    outputs = checkpoint(block, x, x, use_reentrant=False), block(x, x)
    assert_close(*(torch.autograd.grad(y.features.square().sum(), [x.features, *block.parameters()]) for y in outputs))
