"""What the stand-in does beyond matching spconv: errors, registration, and what spconv cannot run on a CPU."""

import copy
import enum
import importlib
import pickle
import sys

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import voxloom.compat.spconv as spconv
from voxloom import InputError


def tensor(channels=3, fill=0.3):
    indices = (torch.rand(2, 8, 8, 8) < fill).nonzero().int()
    return spconv.SparseConvTensor(torch.randn(len(indices), channels), indices, np.array([8, 8, 8]), 2)


@pytest.fixture
def no_spconv():
    """The modules of a process in which spconv is not installed."""

    def take():
        packages = ("spconv", "cumm", "torch_scatter", "flash_attn", "pointops", "torch_cluster")
        return {name: sys.modules.pop(name) for name in list(sys.modules) if name.split(".")[0] in packages}

    real = take()
    sys.modules["cumm"] = None
    yield
    take()
    sys.modules.update(real)


def test_install_serves_the_imports_of_other_projects(no_spconv):
    spconv.install()
    spconv.install()
    import cumm.tensorview as tv
    import spconv as package
    from spconv.core import ConvAlgo
    from spconv.pytorch import SparseConv4d, SparseConvTranspose3d, SubMConv3d, SubMConv4d  # noqa: F401
    from spconv.pytorch.conv import SparseConvolution
    from spconv.pytorch.modules import is_spconv_module
    from spconv.pytorch.ops import get_conv_output_size
    from spconv.utils import Point2VoxelCPU3d

    assert importlib.import_module("spconv.pytorch") is package.pytorch is spconv
    assert importlib.util.find_spec("spconv") is not None
    assert get_conv_output_size([41], [3], [2], [0], [1]) == [20]
    assert package.__version__ >= "2.0.0" and float(package.__version__[2:]) >= 2.2
    package.constants.SPCONV_USE_DIRECT_TABLE = False
    layer = SubMConv3d(3, 4, 3, algo=ConvAlgo.Native)
    assert isinstance(layer, SparseConvolution) and is_spconv_module(layer)
    generator = Point2VoxelCPU3d([1, 1, 1], [0, 0, 0, 4, 4, 4], 3, max_num_points_per_voxel=2, max_num_voxels=9)
    points = np.array([[1.5, 2.5, 3.5], [np.nan, 0, 0], [9, 0, 0]], np.float32)
    assert generator.point_to_voxel(tv.from_numpy(points))[1].numpy().tolist() == [[3, 2, 1]]
    with pytest.raises(ImportError, match="VoxelGeneratorV2"):
        from spconv.utils import VoxelGeneratorV2  # noqa: F401


def test_install_serves_what_pointcept_imports_and_leaves_a_real_package_alone(no_spconv, tmp_path, monkeypatch):
    (tmp_path / "torch_cluster.py").write_text("real = True")
    monkeypatch.syspath_prepend(tmp_path)
    spconv.install()
    import pointops
    import torch_cluster
    from flash_attn import flash_attn_varlen_qkvpacked_func
    from torch_scatter import segment_csr

    assert torch_cluster.real and callable(flash_attn_varlen_qkvpacked_func)
    assert segment_csr(torch.tensor([1.0, 2, 4]), torch.tensor([0, 2, 3])).tolist() == [3, 4]
    with pytest.raises(AttributeError, match=r"pointops\.knn_query"):
        _ = pointops.knn_query


def test_a_loader_that_replaces_the_base_class_method_sees_plain_weights(monkeypatch):
    """mmdetection3d does this to convert its older checkpoints. It runs the layers' own hooks first."""

    def load(self, state, prefix, metadata, *rest):
        for hook in self._load_state_dict_pre_hooks.values():
            hook(state, prefix, metadata, *rest)
        for name, parameter in self.named_parameters(recurse=False):
            parameter.data.copy_(
                state[prefix + name].movedim(-1, 0) if metadata.get("version") != 2 else state[prefix + name]
            )

    monkeypatch.setattr(spconv.SparseModule, "_version", 2)
    monkeypatch.setattr(spconv.SparseModule, "_load_from_state_dict", load)
    network, old = spconv.SparseSequential(spconv.SubMConv3d(3, 4, 3, bias=False)), torch.randn(3, 3, 3, 3, 4)
    network.load_state_dict({"0.weight": old})
    network.load_state_dict(copy.deepcopy(network.state_dict()))
    assert_close(network[0].weight.data, old.permute(4, 0, 1, 2, 3))


@pytest.mark.parametrize("layout", ["RSKC", "RSCK"])
def test_older_checkpoints_load_once_their_layout_is_named(monkeypatch, layout):
    def build():
        sizes = [(3, 4, (3, 1, 5)), (4, 4, 3), (4, 2, 1), (2, 2, 3)]
        return spconv.SparseSequential(*(spconv.SubMConv3d(*each) for each in sizes))

    trained, fresh, x = build(), build(), tensor()
    state = dict(trained.state_dict())
    for name in ("0.weight", "1.weight"):  # spconv 2.1 mixes layouts, so the last layer keeps the new one.
        state[name] = state[name].permute(1, 2, 3, *((0, 4) if layout == "RSKC" else (4, 0)))
    state["2.weight"] = state["2.weight"].reshape(1, 1, 1, *((2, 4) if layout == "RSKC" else (4, 2)))
    with pytest.raises(RuntimeError, match="size mismatch"):
        fresh.load_state_dict(state)
    monkeypatch.setattr(spconv.constants, "SAVED_WEIGHT_LAYOUT", layout)
    fresh.load_state_dict(state)
    assert_close(fresh(x).features, trained(x).features)


def test_install_refuses_to_mix_with_the_real_one(no_spconv):
    sys.modules["spconv"] = type(sys)("spconv")
    with pytest.raises(InputError, match="already imported"):
        spconv.install()


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda: spconv.SubMConv4d(3, 3, 3), "SubMConv4d"),
        (lambda: spconv.SparseConv3d(4, 4, 3, groups=2), "groups=2"),
        (lambda: spconv.conv.SparseConvolution(3, 4, 4, act_type="Swish"), "act_type"),
        (
            lambda: spconv.SparseConvTensor(torch.ones(1, 1), torch.ones(1, 2).int(), [2], 2, benchmark=True),
            "benchmark",
        ),
        (lambda: spconv.SparseGlobalAvgPool, "SparseGlobalAvgPool"),
        (lambda: spconv.functional.implicit_gemm, "implicit_gemm"),
    ],
)
def test_what_is_unsupported_is_named(call, name):
    with pytest.raises((spconv.UnsupportedError, AttributeError), match=f"stand-in.*{name}"):
        call()


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        (lambda: [spconv.SparseInverseConv3d(3, 3, 3, "a")], "needs an earlier"),
        (lambda: [spconv.SubMConv3d(3, 3, size, indice_key="a") for size in (3, 5)], "kernel_size"),
        (lambda: [spconv.SparseConv3d(3, 3, 2, indice_key="a")] * 2, "key is taken"),
        (lambda: [spconv.SubMConv3d(3, 3, 3, indice_key="a"), spconv.SparseMaxPool3d(2)] * 2, "spatial_shape"),
        (lambda: [spconv.SparseConv3d(3, 3, 9)], "shrinks"),
        (lambda: [spconv.SubMConv3d(3, 3, 2)], "odd"),
        (lambda: [spconv.SubMConv2d(3, 3, 3)], "2 spatial axes"),
        (lambda: [spconv.SubMConv3d(4, 3, 3)], "4 channels"),
        (lambda: [spconv.SubMConv3d(4, 3, 1)], "4 channels"),
        (lambda: [spconv.SubMConv3d(3, 3, (3, 3))], "3 of them"),
    ],
)
def test_mistakes_are_explained(layers, message):
    with pytest.raises(InputError, match=message):
        spconv.SparseSequential(*layers())(tensor())


def test_indices_outside_the_grid_are_reported(caplog):
    spconv.layout._warn_of_indices_out_of_bounds.cache_clear()
    x = tensor()
    x.spatial_shape = [8, 8, 4]
    spconv.SubMConv3d(3, 3, 3)(x)
    assert "outside spatial_shape" in caplog.text


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_indices_that_change_in_place_get_new_maps(mode):
    layer = spconv.SubMConv3d(3, 3, 3)
    with mode():
        y = layer(tensor())
        y.indices[:, 1:] //= 2
        fresh = spconv.SparseConvTensor(y.features, y.indices.clone(), y.spatial_shape, 2)
        assert_close(layer(y).features, layer(fresh).features)


def test_bias_at_inference_and_copies_of_a_network():
    network, x = spconv.SparseSequential(spconv.SparseConv3d(3, 4, 3, 2, 1), nn.BatchNorm1d(4), nn.ReLU()), tensor()
    network(x)
    conv, norm, _ = network.eval()
    grid = nn.functional.conv3d(x.dense(), conv.weight.movedim(-1, 1), conv.bias, 2, 1).movedim(1, -1)
    for each in (network, copy.deepcopy(network), pickle.loads(pickle.dumps(network))):
        with torch.no_grad():
            y = each(x)
        assert_close(y.features, norm(grid[tuple(y.indices.T)]).relu())


def test_pooling_as_spconv_does_it_on_a_gpu():
    x = tensor()
    occupied = x.replace_feature(torch.ones_like(x.features)).dense()
    highest = nn.functional.max_pool3d(x.dense().masked_fill(occupied == 0, -torch.inf), 3, 2, 1)
    mean = nn.functional.avg_pool3d(x.dense(), 2) / nn.functional.avg_pool3d(occupied, 2)
    twice = spconv.SparseConvTensor(x.features.repeat(2, 1), x.indices.repeat(2, 1), x.spatial_shape, 2)
    layers = spconv.SparseMaxPool3d(3, 2, 1, algo=spconv.ConvAlgo.MaskImplicitGemm), spconv.SparseAvgPool3d(2)
    for layer, grid in zip(layers, (highest, mean), strict=True):
        for y in (layer(x), layer(twice)):
            assert_close(y.features, grid.movedim(1, -1)[tuple(y.indices.T)])
    same = spconv.pool.SparseMaxPool(3, 3, subm=True, algo=spconv.ConvAlgo.MaskImplicitGemm)(twice)
    around = nn.functional.max_pool3d(x.dense().masked_fill(occupied == 0, -torch.inf), 3, 1, 1)
    assert_close(same.features, around.movedim(1, -1)[tuple(twice.indices.T)])
    assert_close(spconv.SparseGlobalMaxPool()(x), highest.amax(dim=(2, 3, 4)))


def test_empty_input_passes_through():
    down, up = spconv.SparseConv3d(4, 5, 3, 2, indice_key="a"), spconv.SparseInverseConv3d(5, 2, 3, "a")
    y = spconv.SparseSequential(spconv.SubMConv3d(3, 4, 3), nn.BatchNorm1d(4), down, nn.ReLU(), up)(tensor(fill=0))
    y.features.sum().backward()
    assert y.dense().shape == (2, 2, 8, 8, 8)
    assert not down.weight.grad.any()


def test_a_sum_on_one_operands_cells_keeps_its_order_and_maps():
    x = tensor()
    x = spconv.SubMConv3d(3, 3, 3, indice_key="a")(x.select_by_index(torch.randperm(len(x.indices))))
    total = spconv.tables.AddTableMisaligned()([x.select_by_index(torch.arange(5)), x])
    assert torch.equal(total.indices, x.indices) and "a" in total.indice_dict
    assert_close(total.features, torch.cat([2 * x.features[:5], x.features[5:]]))


def test_empty_slots_can_hold_the_mean():
    generator = spconv.utils.PointToVoxel([1.0, 1.0], [0, 0, 2, 2], 2, 5, 3)
    voxels, _, counts = generator(torch.tensor([[0.25, 0.5], [1.5, 1.5], [0.75, 0.0]]), empty_mean=True)
    assert (voxels[:, 2].tolist(), counts.tolist()) == ([[0.5, 0.25], [1.5, 1.5]], [2, 1])


@pytest.mark.parametrize(("name", "expected"), [("ReLU", 0.0), ("LeakyReLU", -0.25), ("None_", -1.0)])
def test_an_activation_that_is_set_after_construction_is_applied(name, expected):
    conv = spconv.SubMConv3d(1, 1, 3, bias=False).eval()
    conv.weight.data.fill_(-1)
    conv.act_type, conv.act_alpha = enum.Enum("Activation", "None_ ReLU LeakyReLU")[name], 0.25
    x = spconv.SparseConvTensor(torch.ones(1, 1), torch.zeros(1, 4, dtype=torch.int32), [2] * 3, 1)
    for network in (conv, spconv.SparseSequential(conv, torch.nn.BatchNorm1d(1).eval())):
        assert network(x).features.item() == pytest.approx(expected, abs=1e-4)
