"""Sparse layers against their dense counterparts, in values and gradients."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

import voxloom
from voxloom import SparseVoxels, nn
from voxloom.ops.kernel_map import build, gpu, reference
from voxloom.ops.kernel_map.window import Window

SIDE = 12
"""Test grids span -6 to 5, which starts on a multiple of every stride used here."""

channels = st.sampled_from([1, 3, 7, 16, 20, 33])
seeds = st.integers(0, 2**31)
fills = st.sampled_from([0.002, 0.05, 0.4])
types = st.sampled_from([torch.float32, torch.float64])  # The tuned kernel and the reference.


def random_voxels(seed, fill, width, dtype=torch.float32):
    torch.manual_seed(seed)
    coords = (torch.rand(2, SIDE, SIDE, SIDE) < fill).nonzero() - torch.tensor([0, *[SIDE // 2] * 3])
    coords = coords[torch.randperm(len(coords))] if seed % 2 else coords
    return SparseVoxels(coords, torch.randn(len(coords), width, dtype=dtype, requires_grad=True))


def cells(x, side):
    batch, *axes = x.coords.long().T
    return batch, *(axis + side // 2 for axis in axes)


def dense(x, side=SIDE, empty=0.0):
    grid = x.features.new_full((2, side, side, side, x.features.shape[1]), empty)
    return grid.index_put(cells(x, side), x.features).movedim(-1, 1)


def assert_matches(y, grid, side, inputs):
    expected, probe = grid.movedim(1, -1)[cells(y, side)], torch.randn_like(y.features)
    torch.testing.assert_close(y.features, expected, rtol=1e-4, atol=1e-4)
    gradients = (torch.autograd.grad(out, inputs, probe) for out in (y.features, expected))
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-3)


def dense_weight(conv):
    return conv.weight.unflatten(0, conv.window.size).permute(4, 3, 0, 1, 2)


@given(
    seeds, fills, channels, channels, st.sampled_from([1, 3, 5, (3, 1, 5)]), st.sampled_from([1, 2, (1, 3, 2)]), types
)
def test_submanifold_matches_dense(seed, fill, inputs, outputs, size, dilation, dtype):
    x = random_voxels(seed, fill, inputs, dtype)
    conv = nn.SubmanifoldConv3d(inputs, outputs, size, dilation=dilation).to(dtype)
    y = conv(x)
    assert torch.equal(y.coords, x.coords)
    expected = functional.conv3d(dense(x), dense_weight(conv), conv.bias, padding="same", dilation=dilation)
    assert_matches(y, expected, SIDE, [x.features, conv.weight, conv.bias])


@given(seeds, fills, channels, channels, st.sampled_from([(2, 2, 0), (3, 2, 1), (3, 3, 0), (4, 2, 1)]), types)
def test_strided_and_transposed_match_dense(seed, fill, inputs, outputs, shape, dtype):
    size, stride, padding = shape
    x = random_voxels(seed, fill, inputs, dtype)
    down = nn.StridedConv3d(inputs, outputs, size, stride=stride, bias=False).to(dtype)
    y = down(x)
    parents = {(b, *(value // stride for value in xyz)) for b, *xyz in x.coords.tolist()}
    assert list(map(tuple, y.coords.tolist())) == sorted(parents)
    expected = functional.conv3d(dense(x), dense_weight(down), stride=stride, padding=padding)
    assert_matches(y, expected, SIDE // stride, [x.features, down.weight])

    up = nn.TransposedConv3d(outputs, inputs, size, stride=stride, bias=False).to(dtype)
    y = y.with_features(y.features.detach().requires_grad_())
    z = up(SparseVoxels(y.coords.flip(0), y.features.flip(0)), onto=x) if seed % 3 == 0 else up(y)
    assert torch.equal(z.coords, x.coords)
    weight, extra = dense_weight(up).transpose(0, 1), stride + 2 * padding - size
    expected = functional.conv_transpose3d(dense(y, SIDE // stride), weight, None, stride, padding, extra)
    assert_matches(z, expected, SIDE, [y.features, up.weight])


@given(seeds, fills, channels)
def test_pooling_matches_dense(seed, fill, width):
    x = random_voxels(seed, fill, width)
    assert_matches(nn.MaxPool3d(3, stride=2)(x), functional.max_pool3d(dense(x, empty=-1e9), 3, 2, 1), 6, x.features)
    occupied = functional.avg_pool3d(dense(x.with_features(torch.ones(len(x), 1))), 2).clamp(min=1e-9)
    assert_matches(nn.AvgPool3d()(x), functional.avg_pool3d(dense(x), 2) / occupied, 6, x.features)
    for batch, mean in enumerate(nn.GlobalAvgPool()(x)):
        torch.testing.assert_close(mean, x.features[x.coords[:, 0] == batch].mean(dim=0).nan_to_num())


@given(seeds, fills | st.just(1), channels, st.sampled_from([(2, 2), (3, 2), (1, 2)]))
def test_max_pooling_is_the_same_without_gradients(seed, fill, width, shape):
    x, pool = random_voxels(seed, fill, width), nn.MaxPool3d(shape[0], stride=shape[1])
    x.features.data[::7], x.features.data[1::50], x.features.data[2::50] = -torch.inf, torch.nan, torch.inf
    expected = pool(x).features
    with torch.no_grad():
        torch.testing.assert_close(pool(x).features, expected, rtol=0, atol=0, equal_nan=True)


WINDOWS = [
    Window((3, 3, 3), padding=(1, 1, 1)),
    Window((2, 3, 4), (2, 1, 3)),
    Window((3, 2, 4), (2, 4, 2), (0, 1, 2), (2, 2, 3)),
]


@given(seeds, fills | st.just(1), st.sampled_from(WINDOWS), st.sampled_from([reference, gpu]))
def test_every_implementation_builds_the_same_map(seed, fill, window, implementation):
    sites = random_voxels(seed, fill, 1).sites
    tuned = build.build_map(sites, sites, window)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(build, "cpu", implementation)
        other = build.build_map(sites, sites, window)
    assert tuned.bounds == other.bounds
    assert torch.equal(tuned.source.rows, other.source.rows[: other.bounds[-1]])
    assert torch.equal(tuned.target.rows, other.target.rows[: other.bounds[-1]])


@given(seeds, fills | st.just(0), st.sampled_from([(2, 2, 2), (1, 3, 2), (4, 4, 4)]))
def test_the_map_onto_parents_is_the_one_that_a_search_finds(seed, fill, stride):
    sites, window = random_voxels(seed, fill, 1).sites, Window(stride, stride)
    coarse, direct = build.strided_map(sites, window)
    searched = build.build_map(sites, coarse, window)
    assert direct.bounds == searched.bounds
    assert torch.equal(direct.source.rows, searched.source.rows)
    assert torch.equal(direct.target.rows, searched.target.rows)


def test_wide_layers_match_dense():
    x, conv = random_voxels(1, 0.1, 133), nn.SubmanifoldConv3d(133, 130, (1, 1, 3), bias=False)
    assert_matches(
        conv(x), functional.conv3d(dense(x), dense_weight(conv), padding="same"), SIDE, [x.features, conv.weight]
    )


def test_second_derivatives():
    x, conv = random_voxels(1, 0.005, 2, torch.float64), nn.SubmanifoldConv3d(2, 2, bias=False).double()

    def call(features, weight):
        return torch.func.functional_call(conv, {"weight": weight}, x.with_features(features)).features

    assert torch.autograd.gradgradcheck(call, [x.features, conv.weight], fast_mode=True)


@pytest.mark.parametrize("count", [0, 1])
def test_empty_and_single_inputs_train(count):
    layers = [nn.SubmanifoldConv3d(3, 5), nn.BatchNorm(5), nn.ReLU(), nn.StridedConv3d(5, 4), nn.MaxPool3d()]
    network = torch.nn.Sequential(*layers, nn.TransposedConv3d(4, 4), nn.TransposedConv3d(4, 2))
    y = network(SparseVoxels(np.full((count, 4), -3), np.ones((count, 3), np.float32)))
    y.features.sum().backward()
    assert y.features.shape == (count, 2)
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())


@pytest.mark.parametrize("reach", [250_000, 2**31 - 20])
def test_far_apart_cells_do_not_collide(reach):
    """250,000 cells each way is 10 km at 2 cm."""
    x, conv, down = random_voxels(1, 0.2, 4), nn.SubmanifoldConv3d(4, 4), nn.StridedConv3d(4, 4)
    shifts = torch.tensor([[0, -reach, -reach, -reach], [0, reach, reach, reach], [500, reach, -reach, 0]])
    wide = SparseVoxels(torch.cat([x.coords + shift for shift in shifts]), x.features.repeat(3, 1))
    torch.testing.assert_close(conv(wide).features, conv(x).features.repeat(3, 1))
    torch.testing.assert_close(down(wide).features.sum(dim=0), 3 * down(x).features.sum(dim=0), rtol=1e-4, atol=1e-3)


def test_mistakes_are_explained():
    with pytest.raises(voxloom.InputError, match="more than once"):
        nn.SubmanifoldConv3d(1, 1)(SparseVoxels([[0, 1, 2, 3]] * 2, torch.ones(2, 1)))
    with pytest.raises(voxloom.InputError, match="of 2 channels"):
        nn.SubmanifoldConv3d(2, 1)(SparseVoxels([[0, 1, 2, 3]], torch.ones(1, 1)))
    with pytest.raises(voxloom.InputError, match="batch indices from 0"):
        nn.GlobalAvgPool()(SparseVoxels([[-1, 1, 2, 3]], torch.ones(1, 1)))
    with pytest.raises(voxloom.InputError, match="must be integers"):
        SparseVoxels(torch.zeros(1, 4), torch.ones(1, 1))


def large_results(_=None):
    torch.manual_seed(0)
    coords = (torch.rand(1, 60, 60, 20) < 0.3).nonzero()
    x, conv = (
        SparseVoxels(coords, torch.randn(len(coords), 24, requires_grad=True)),
        nn.SubmanifoldConv3d(24, 40, bias=False),
    )
    y = conv(x).features
    return [
        y.detach(),
        nn.MaxPool3d()(x.with_features(y.detach())).features,
        *torch.autograd.grad(y, [x.features, conv.weight], torch.randn_like(y)),
    ]


@pytest.mark.parametrize("own_pool", [False, True])
def test_results_are_bit_identical_at_any_thread_count(monkeypatch, own_pool):
    if own_pool:
        monkeypatch.setenv("VOXLOOM_SHARE_OPENMP", "0")
    torch.set_num_threads(1)
    expected = large_results()
    for count in (2, 3, 7):
        torch.set_num_threads(count)
        torch.testing.assert_close(large_results(), expected, rtol=0, atol=0)


def test_kernels_run_in_loader_workers_after_running_threaded():
    torch.set_num_threads(2)
    expected = large_results()
    for results in torch.utils.data.DataLoader(range(2), num_workers=2, collate_fn=large_results):
        torch.testing.assert_close(results, expected, rtol=0, atol=0)
