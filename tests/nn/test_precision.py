"""Whole networks in narrow types."""

import threading

import pytest
import torch
from torch.testing import assert_close

import voxloom
import voxloom.compat.spconv as spconv
from tests.gpu.pretend import CUDA, pretended_gpu
from tests.nn.test_convolution import random_voxels
from voxloom import InputError, SparseVoxels, nn
from voxloom.datasets.simulated.aerial import UNSEEN_SEED, simulated_survey
from voxloom.nn.precision import computing_in, usable_precision
from voxloom.ops.runtime import selfcheck, simd
from voxloom.ops.sparse_conv import choice, cpu, is_narrow
from voxloom.ops.sparse_conv.function import is_narrowing
from voxloom.segment.backbones.architectures import build_backbone
from voxloom.segment.backbones.custom import CustomSettings
from voxloom.segment.backbones.minkunet import NetworkSettings
from voxloom.segment.backbones.transformer import LitePTSettings

CPU = torch.device("cpu")
SMALL = {"stem": 24, "encoder": (24,) * 4, "decoder": (24,) * 4, "blocks": 1}
SETTINGS = [
    NetworkSettings(**SMALL),
    NetworkSettings(architecture="spvcnn", **SMALL),
    LitePTSettings(encoder=(36, 36, 72, 72, 72), encoder_blocks=(1,) * 5, decoder=(72, 36, 36, 36)),
]


@pytest.fixture
def checks(monkeypatch):
    """Self-checks that run afresh, as on a processor with both types."""
    choice.has_native_int8(), list(choice._narrow_trial(choice.BFLOAT16))  # Compiled for this one, before the pretence.
    monkeypatch.setattr(simd, "NATIVE_BFLOAT16", True)
    monkeypatch.setattr(simd, "INT8_PRODUCT", simd.INT8_PRODUCT or "pairs")
    monkeypatch.setattr(selfcheck, "_warned", set())
    cached = choice.has_native_bfloat16, choice.has_native_int8
    for check in cached:
        check.cache_clear()
    yield
    for check in cached:
        check.cache_clear()


@pytest.mark.parametrize("precision", ["mixed", "int8"])
@pytest.mark.parametrize("settings", SETTINGS, ids=lambda each: each.architecture)
@torch.no_grad()
def test_a_network_keeps_its_answers(settings, precision):
    network, x = build_backbone(settings, 4, 5), random_voxels(1, 0.3, 4)
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm1d):
            module.momentum = None
    network(x)  # Gives its norms their statistics, so that every layer matters.
    expected = network.eval()(x).logits
    with computing_in(precision, CPU):
        found = network(x).logits
    assert 1e-4 < (found - expected).norm() / expected.norm() < 0.05
    assert torch.equal(network(x).logits, expected)


@pytest.mark.parametrize("precision", ["mixed", "int8"])
@torch.no_grad()
def test_hidden_features_stay_narrow_but_raw_inputs_and_logits_are_not_rounded(precision):
    x, first, last = random_voxels(1, 0.3, 4), nn.SubmanifoldConv3d(4, 32), nn.SubmanifoldConv3d(32, 5, 1)
    x = x.with_features(x.features * torch.tensor([70.3, 70.3, 1, 0.01]))
    block, expected = nn.ConvBlock(nn.SubmanifoldConv3d(32, 32)).eval(), first(x).features
    with computing_in(precision, CPU):
        assert torch.equal(first(x).features, expected)
        hidden = block(first(x))
        again = block(hidden, hidden)
        assert not is_narrow(last(again).features)
    assert is_narrow(hidden.features) and is_narrow(again.features)


@pytest.mark.parametrize("precision", ["mixed", "int8"])
@pytest.mark.parametrize("count", [0, 1])
@torch.no_grad()
def test_empty_and_single_inputs(count, precision):
    x = SparseVoxels(torch.ones(count, 4, dtype=torch.int32), torch.ones(count, 4))
    for settings in SETTINGS:
        network = build_backbone(settings, 4, 5).eval()
        expected = network(x).logits
        with computing_in(precision, CPU):
            assert_close(network(x).logits, expected, rtol=0, atol=0.05)


@pytest.mark.parametrize("precision", ["mixed", "int8"])
def test_the_built_in_model_keeps_its_labels(checks, precision):
    cloud = simulated_survey(UNSEEN_SEED, density=4, side=40)
    full, narrow = (voxloom.load("aerial", device="cpu", precision=each) for each in ("full", precision))
    expected, found = (model.probabilities(cloud, metres_per_unit=1.0) for model in (full, narrow))
    assert narrow.precision == precision and 0 < abs(found - expected).max() < 0.1
    assert (found.argmax(axis=1) == expected.argmax(axis=1)).mean() > 0.99


@torch.no_grad()
def test_the_stand_in_is_narrowed_too():
    x, layer = random_voxels(0, 0.3, 32), spconv.SubMConv3d(32, 32, 3, bias=False)
    x = spconv.SparseConvTensor(x.features, x.coords + 6, [18] * 3, 8)
    expected = layer(x).features
    with computing_in("int8", CPU):
        assert 1e-4 < (layer(x).features - expected).norm() / expected.norm() < 0.02


def test_training_and_other_threads_are_left_alone():
    x, layer, seen = random_voxels(0, 0.3, 32), nn.SubmanifoldConv3d(32, 8), []
    expected = layer(x).features
    with computing_in("int8", CPU):
        found = layer(x).features
        thread = threading.Thread(target=lambda: seen.append(is_narrowing()))
        thread.start(), thread.join()
    assert found.requires_grad and torch.equal(found, expected)
    assert seen == [False] and not is_narrowing()


@torch.no_grad()
def test_a_change_of_weights_is_seen():
    x, layer = random_voxels(0, 0.3, 32), nn.SubmanifoldConv3d(32, 8, bias=False)
    with computing_in("int8", CPU):
        before = layer(x).features
        layer.weight.data.mul_(-2)
        assert_close(layer(x).features, -2 * before)


@pytest.mark.parametrize("precision", ["mixed", "int8"])
def test_a_wrong_kernel_is_not_used(checks, monkeypatch, caplog, precision):
    assert usable_precision(precision, CPU) == precision
    choice.has_native_bfloat16.cache_clear(), choice.has_native_int8.cache_clear()
    right = cpu.convolve_in
    monkeypatch.setattr(cpu, "convolve_in", lambda *given: 1.03 * right(*given))
    assert usable_precision(precision, CPU) == "full"
    assert "failed its self-check" in caplog.text


def test_hardware_without_a_type_stays_in_float32(checks, monkeypatch):
    monkeypatch.setattr(simd, "NATIVE_BFLOAT16", False)
    monkeypatch.setattr(simd, "INT8_PRODUCT", None)
    assert [usable_precision(each, CPU) for each in ("mixed", "int8")] == ["full", "full"]
    for capability, expected in [((6, 1), "full"), ((7, 5), "mixed")]:
        with pretended_gpu(capability):
            assert usable_precision("mixed", CUDA) == expected


def test_mistakes_are_explained():
    with pytest.raises(InputError, match=r"Unknown precision 'int4'.*int8"):
        usable_precision("int4", CPU)
    with pytest.raises(InputError, match="runs on the CPU"):
        usable_precision("int8", CUDA)


class Copying(torch.nn.Module):
    """It reads its features in a way that passes by `__torch_function__`."""

    def __init__(self, in_channels):
        super().__init__()
        self.layers = torch.nn.Sequential(*(nn.ConvBlock(nn.SubmanifoldConv3d(each, 32)) for each in (in_channels, 32)))

    def forward(self, x):
        return torch.asarray(self.layers(x).features, copy=True)


@torch.no_grad()
def test_a_backbone_of_ones_own_gets_ordinary_tensors():
    network = build_backbone(CustomSettings(backbone=Copying), 4, 3).eval()
    x = SparseVoxels(torch.cartesian_prod(*map(torch.arange, (1, 8, 8, 3))), torch.randn(192, 4))
    expected = network(x).logits
    with computing_in(usable_precision("int8", CPU), CPU):
        assert_close(network(x).logits, expected, atol=0.02, rtol=0)
