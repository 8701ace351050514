"""Fused blocks against the same layers run one by one."""

import copy
import gc

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import voxloom.compat.spconv as spconv
from tests.nn.test_convolution import channels, random_voxels, seeds
from voxloom import InputError, nn
from voxloom.nn.fused import normalize
from voxloom.ops.batch_norm import reference
from voxloom.ops.batch_norm.function import Normalize
from voxloom.ops.runtime import selfcheck
from voxloom.ops.sparse_conv import FLOAT32, choice, cpu, packing, tiles, weight_cache, write_back


def one_by_one(block, x, residual=None):
    rows = block[1](block[0](x)).features + (0 if residual is None else residual.features)
    return rows.relu() if len(block) == 3 else rows


def random_block(convolution, relu=True):
    block = nn.ConvBlock(convolution, relu=relu)
    norm = block[1].rows
    for values in (norm.weight, norm.bias, norm.running_mean):
        values.data.normal_()
    norm.running_var.uniform_(0.5, 2)
    return block


@given(seeds, channels, channels, st.booleans(), st.booleans(), st.booleans(), st.booleans())
def test_a_block_equals_its_layers(seed, inputs, outputs, strided, bias, relu, with_residual):
    x = random_voxels(seed, 0.3, inputs)
    block = random_block((nn.StridedConv3d if strided else nn.SubmanifoldConv3d)(inputs, outputs, bias=bias), relu)
    block[1].rows.momentum = None if seed % 3 == 0 else 0.2
    plain, y = copy.deepcopy(block), block[0](x)
    residual = y.with_features(torch.randn_like(y.features).requires_grad_()) if with_residual else None
    sources, probe = [x.features, *([residual.features] if with_residual else [])], torch.randn_like(y.features)
    for training in (True, True, False):
        rows = block.train(training)(x, residual).features, one_by_one(plain.train(training), x, residual)
        assert_close(*rows, rtol=1e-4, atol=1e-4)
        smooth = probe * (torch.maximum(*rows) > 1e-3)  # At the ReLU's kink, rounding decides the gradient.
        gradients = [
            torch.autograd.grad(out, [*sources, *each.parameters()], smooth)
            for out, each in zip(rows, (block, plain), strict=True)
        ]
        assert_close(*gradients, rtol=1e-3, atol=5e-3)
        assert_close(block.state_dict(), plain.state_dict())
    with torch.inference_mode():
        assert_close(block(x, residual).features, rows[1], rtol=1e-4, atol=1e-4)


def test_inference_is_one_pass_and_keeps_a_nan(monkeypatch):
    x, block = random_voxels(0, 0.3, 4), random_block(nn.SubmanifoldConv3d(4, 20)).eval()
    x.features.data[0] = torch.nan
    expected, kernel, outputs = one_by_one(block, x), tiles.convolve, []
    monkeypatch.setattr(
        tiles, "convolve", lambda *arguments: (kernel(*arguments), outputs.append(arguments[-1].words.copy()))
    )
    with torch.no_grad():
        block(x)
        assert_close(torch.from_numpy(outputs[-1]), expected, equal_nan=True)
        with pytest.raises(InputError, match="residual"):
            block(x, x)


@pytest.mark.parametrize("transposed", [False, True], ids=["packed afresh", "cached"])
@torch.no_grad()
def test_every_way_of_changing_weights_is_seen(transposed):
    x, block = random_voxels(0, 0.3, 4), random_block(nn.SubmanifoldConv3d(4, 8)).eval()
    if transposed:  # As the stand-in's are.
        block[0].weight.data = block[0].weight.data.permute(2, 0, 1).contiguous().permute(1, 2, 0)
    alias = block[0].weight.detach().numpy()
    for parameter in block.parameters():
        parameter.grad = torch.ones_like(parameter)
    changes = [
        lambda: [each.data.mul_(2) for each in block.state_dict().values()],
        lambda: alias.__setitem__((-1, -1, -1), 50),
        torch.optim.AdamW(block.parameters(), lr=0.1, fused=not transposed).step,
        lambda: block.load_state_dict(random_block(nn.SubmanifoldConv3d(4, 8)).state_dict()),
        lambda: setattr(block[0].weight, "data", -block[0].weight.data),
    ]
    for change in changes:
        before = block(x).features
        change()
        expected = one_by_one(copy.deepcopy(block).double(), x).float()
        assert not torch.allclose(before, expected)
        assert_close(block(x).features, expected, rtol=1e-4, atol=1e-4)


def test_a_wrong_epilogue_is_not_trusted(monkeypatch, caplog):
    assert choice.fused_epilogue_works()  # Compiled before the pretence.
    monkeypatch.setattr(selfcheck, "_warned", set())
    monkeypatch.setattr(selfcheck, "OUTCOMES", {})
    monkeypatch.setattr(write_back, "GELU", 0)
    assert not choice.fused_epilogue_works.__wrapped__()
    assert "failed its self-check" in caplog.text


def test_packed_weights_are_kept_at_inference_and_go_with_the_layer(monkeypatch):
    assert choice.fused_epilogue_works()  # Its trial packs weights too.
    gc.collect()
    pack, packings, kept = packing.pack, [], len(weight_cache._entries)
    monkeypatch.setitem(cpu._PACKERS, FLOAT32, lambda weight: (packings.append(1), pack(weight))[1])
    x, layer = random_voxels(0, 0.3, 4), spconv.SubMConv3d(4, 8, 3, bias=False)
    x = spconv.SparseConvTensor(x.features, x.coords + 6, [18] * 3, 8)
    layer(x).features.sum().backward()
    assert (len(packings), len(weight_cache._entries)) == (2, kept)
    with torch.inference_mode():
        assert_close(layer(x).features, layer(x).features)
    assert (len(packings), len(weight_cache._entries)) == (3, kept + 1)
    del layer
    gc.collect()
    assert len(weight_cache._entries) == kept


@pytest.mark.parametrize("name", ["0", "1", "1.rows", "2"])
@pytest.mark.parametrize("training", [False, True])
@torch.no_grad()
def test_hooks_on_the_layers_still_run(name, training):
    x, block, seen = random_voxels(0, 0.1, 4), random_block(nn.SubmanifoldConv3d(4, 4)).train(training), []
    expected = block(x, x).features
    block.get_submodule(name).register_forward_hook(lambda *_: seen.append(name))
    assert_close(block(x, x).features, expected)
    assert seen == [name]


def test_a_block_converts_to_sync_batch_norm():
    x, block = random_voxels(0, 0.1, 4), random_block(nn.SubmanifoldConv3d(4, 4))
    converted, calls = torch.nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(block)), []
    assert isinstance(converted[1].rows, torch.nn.SyncBatchNorm)
    converted[1].rows._check_non_zero_input_channels = calls.append
    assert_close(converted(x, x).features, block(x, x).features)
    assert len(calls) == 1


def normalized(rows):
    torch.manual_seed(0)
    norm, residual = torch.nn.BatchNorm1d(rows.shape[1]), torch.randn_like(rows, requires_grad=True)
    out = normalize(rows, norm, residual=residual, relu=True)
    return out, norm.running_var, torch.autograd.grad(out, [rows, residual, *norm.parameters()], torch.randn_like(out))


def test_normalisation_is_bit_identical_at_any_thread_count():
    rows = torch.randn(40_001, 24, requires_grad=True)
    torch.set_num_threads(1)
    expected = normalized(rows)
    for count in (2, 5):
        torch.set_num_threads(count)
        assert_close(normalized(rows), expected, rtol=0, atol=0)


@pytest.mark.parametrize("shape", [(2, 3), (5000, 3), (70, 700)])
def test_a_large_offset_does_not_cancel_the_variance(shape):
    rows, ones = torch.randn(shape) + 1e4, torch.ones(shape[1])
    _, mean, variance = Normalize.apply(rows, ones, ones, None, 1e-5, False)
    assert_close(
        (mean, variance), (rows.double().mean(dim=0).float(), rows.double().var(dim=0).float()), rtol=1e-5, atol=0
    )


def test_second_derivatives_of_normalisation():
    inputs = [torch.randn(shape, requires_grad=True) for shape in [(50, 3), (3,), (3,), (50, 3)]]
    results = []
    for call in (lambda *each: Normalize.apply(*each)[0], reference.normalize):
        twice = call(call(*inputs, 1e-5, True), *inputs[1:], 1e-5, True)
        first = torch.autograd.grad(twice.pow(3).sum(), inputs, create_graph=True)
        results.append(torch.autograd.grad(sum(each.square().mean() for each in first), inputs))
    assert_close(*results, rtol=1e-3, atol=1e-2)
