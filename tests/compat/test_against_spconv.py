"""The stand-in against the real spconv, on one thread, in values and gradients."""

import copy

import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

import voxloom.compat.spconv as ours

theirs = pytest.importorskip("spconv.pytorch")
pytestmark = pytest.mark.filterwarnings("ignore:Using a non-tuple sequence", "ignore:Sparse invariant checks")
seeds, dimensions = st.integers(0, 2**31), st.sampled_from([1, 2, 3, 3])


@pytest.fixture(autouse=True, scope="module")
def _spconv_that_works():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(theirs.ops, "get_current_stream", lambda: 0)  # Its backward pass asks for CUDA's.
        yield


@pytest.fixture(autouse=True)
def _one_thread():
    torch.set_num_threads(1)


def per_axis(*choices):
    return st.lists(st.sampled_from(choices), min_size=3, max_size=3)


def cloud(seed, ndim=3, channels=5, shape=(13, 12, 14)):
    """Shuffled cells of two samples. Every third seed repeats some."""
    torch.manual_seed(seed)
    indices = (torch.rand(2, *shape[:ndim]) < (0.15 if ndim == 3 else 0.5)).nonzero().int()
    if seed % 3 == 2:
        indices = torch.cat([indices, indices[::3], indices[::6]])
    indices = indices[torch.randperm(len(indices))].contiguous()
    return torch.randn(len(indices), channels), indices, shape[:ndim], 2


def compare(build, inputs, *, same_order, training=True):
    """Build a network with each library, share the state through a checkpoint, and compare all that they compute."""
    real, stand_in = build(theirs).train(training), build(ours).train(training)
    stand_in.load_state_dict(real.state_dict())
    results = []
    for library, network in [(theirs, real), (ours, stand_in)]:
        features = inputs[0].clone().requires_grad_(training)
        with torch.set_grad_enabled(training):
            y = network(library.SparseConvTensor(features, inputs[1].clone(), *inputs[2:]))
        order = slice(None) if same_order else np.lexsort(y.indices.numpy().T)
        rows, gradients = y.features[order], ()
        if training:
            probe = torch.randn(rows.shape, generator=torch.Generator().manual_seed(0))
            gradients = torch.autograd.grad(rows, [features, *network.parameters()], probe)
        results.append((y.indices[order], y.spatial_shape, rows, dict(network.named_buffers()), gradients))
    assert_close(results[1][:4], results[0][:4], rtol=1e-4, atol=1e-4)
    assert_close(results[1][4], results[0][4], rtol=1e-3, atol=1e-3)


@given(seeds, dimensions, per_axis(1, 3, 5), per_axis(1, 2), st.booleans())
def test_submanifold(seed, ndim, size, dilation, bias):
    def build(sp):
        # Stride and padding are ignored, and networks pass arbitrary ones.
        return getattr(sp, f"SubMConv{ndim}d")(5, 7, size[:ndim], 2, 1, dilation[:ndim], bias=bias)

    compare(build, cloud(seed, ndim), same_order=True)


@given(seeds, dimensions, per_axis(1, 2, 3), per_axis(1, 2, 3), per_axis(0, 1), per_axis(1, 2))
def test_regular_inverse_and_transposed(seed, ndim, size, stride, padding, dilation):
    window = [each[:ndim] for each in (size, stride, padding, dilation)]
    assume(max(window[0]) > 1)

    def down(sp):
        return getattr(sp, f"SparseConv{ndim}d")(5, 18, *window, indice_key="down")

    def down_and_up(sp):
        return sp.SparseSequential(down(sp), getattr(sp, f"SparseInverseConv{ndim}d")(18, 3, window[0], "down"))

    compare(down, cloud(seed, ndim), same_order=False)
    compare(down_and_up, cloud(seed, ndim), same_order=True)
    compare(lambda sp: getattr(sp, f"SparseConvTranspose{ndim}d")(5, 2, *window), cloud(seed, ndim), same_order=False)


@pytest.mark.parametrize(("kind", "stride"), [("SubMConv3d", 1), ("SparseConv3d", 1), ("SparseConv3d", 2)])
def test_kernels_of_one_cell(kind, stride):
    compare(lambda sp: getattr(sp, kind)(5, 7, 1, stride), cloud(0), same_order=stride == 1)


@given(seeds, dimensions, per_axis(2, 3), st.sampled_from([None, 1, 2]), per_axis(0, 1), per_axis(1, 2))
def test_max_pooling_with_negatives_and_ties(seed, ndim, size, stride, padding, dilation):
    features, *rest = cloud(seed, ndim)

    def build(sp):
        return getattr(sp, f"SparseMaxPool{ndim}d")(size[:ndim], stride, padding[:ndim], dilation[:ndim])

    compare(build, (features.round(), *rest), same_order=False)


def unet(sp):
    """Written the ways that detection and segmentation code writes its networks."""

    def unit(conv):
        return sp.SparseSequential(conv, nn.BatchNorm1d(conv.out_channels, eps=1e-3, momentum=0.3), nn.ReLU())

    class Block(sp.SparseModule):
        def __init__(self, inputs, outputs, key):
            super().__init__()
            self.conv = sp.SubMConv3d(inputs, outputs, 3, padding=1, bias=False, indice_key=key)
            self.norm = nn.BatchNorm1d(outputs)
            self.proj = sp.SparseSequential(sp.SubMConv3d(inputs, outputs, 1, bias=False), nn.BatchNorm1d(outputs))

        def forward(self, x):
            out = self.conv(x)
            return out.replace_feature(torch.relu(self.norm(out.features) + self.proj(x).features))

    inner = sp.SparseSequential(
        unit(sp.SparseConv3d(8, 16, 3, 2, (0, 1, 1), bias=False, indice_key="down", record_voxel_count=True)),
        Block(16, 12, "coarse"),
        sp.SparseMaxPool3d(2, indice_key="pool"),
        unit(sp.SparseInverseConv3d(12, 12, 2, indice_key="pool", bias=False)),
        unit(sp.SubMConv3d(12, 12, 3, bias=False, indice_key="coarse")),
        unit(sp.SparseInverseConv3d(12, 8, 3, indice_key="down", bias=False)),
    )
    return sp.SparseSequential(
        stem=unit(sp.SubMConv3d(5, 8, 5, padding=1, bias=False, indice_key="stem")),
        fork=sp.ConcatTable().add(sp.Identity()).add(inner),
        join=sp.JoinTable(),
        before=sp.SparseSequential(nn.BatchNorm1d(16), nn.ReLU(), sp.SparseBatchNorm(16), sp.SparseReLU()),
        again=sp.ConcatTable().add(Block(16, 4, "fine")).add(Block(16, 4, "fine")),
        total=sp.AddTable(),
    )


@pytest.mark.parametrize("seed", [0, 2])
def test_a_network_trains_alike_and_its_checkpoint_predicts_alike(seed):
    compare(unet, cloud(seed), same_order=True)
    trained = unet(theirs)
    trained(theirs.SparseConvTensor(*cloud(1)))
    compare(
        lambda sp: copy.deepcopy(trained) if sp is theirs else unet(sp), cloud(seed), same_order=True, training=False
    )


def test_one_seed_gives_the_same_start():
    states = []
    for sp in (theirs, ours):
        torch.manual_seed(3)
        states.append(sp.SparseConv3d(4, 6, (3, 1, 2)).state_dict())
    assert_close(*states)


@pytest.mark.parametrize("ndim", [2, 3])
def test_dense_and_back(ndim):
    real, stand_in = (sp.SparseConvTensor(*cloud(0, ndim)) for sp in (theirs, ours))
    assert_close(stand_in.dense(), real.dense(), check_stride=True)
    assert_close(stand_in.dense(False), real.dense(False))
    a, b = (sp.SparseConvTensor.from_dense(real.dense(False)) for sp in (theirs, ours))
    assert_close((b.features, b.indices, b.spatial_shape), (a.features, a.indices, a.spatial_shape))


def test_adding_misaligned_tensors():
    sums = [sp.functional.sparse_add(*(sp.SparseConvTensor(*cloud(seed)) for seed in (0, 1))) for sp in (theirs, ours)]
    assert_close(*[(each.indices, each.features) for each in sums])


@pytest.mark.parametrize("most", [50, 5000])
def test_voxel_generators(most):
    from cumm import tensorview
    from spconv.pytorch.utils import PointToVoxel, gather_features_by_pc_voxel_id
    from spconv.utils import Point2VoxelCPU3d

    points, settings = torch.randn(3000, 4), ([0.1, 0.3, 0.45], [-1.0, -2.1, -1.5, 2.2, 1.2, 1.0], 4, most, 3)
    expected = PointToVoxel(*settings).generate_voxel_with_id(points)
    assert_close(ours.utils.PointToVoxel(*settings).generate_voxel_with_id(points), expected, rtol=0, atol=0)
    arguments = expected[0][:, 0], expected[3], -5
    assert_close(ours.utils.gather_features_by_pc_voxel_id(*arguments), gather_features_by_pc_voxel_id(*arguments))
    generators, array = [kind(*settings) for kind in (Point2VoxelCPU3d, ours.utils.Point2VoxelCPU3d)], points.numpy()
    assert_close(*[[each.numpy() for each in made.point_to_voxel(tensorview.from_numpy(array))] for made in generators])
