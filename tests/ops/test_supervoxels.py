from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from voxloom.ops.supervoxels import cpu, reference
from voxloom.ops.supervoxels.function import supervoxels


def floor(side, step=0.1):
    x, y = np.meshgrid(*[np.arange(step / 2, side, step)] * 2)
    return np.column_stack([x.ravel(), y.ravel(), np.full(x.size, 0.05)])


@given(
    seed=st.integers(0, 1000),
    count=st.integers(1, 900),
    ratio=st.floats(2, 7),
    weights=st.sampled_from([(1, 0, 0), (0.5, 0.5, 0), (0.4, 0.2, 1)]),
)
def test_the_kernels_agree_with_the_reference(seed, count, ratio, weights):
    rng = np.random.default_rng(seed)
    xyz, colors = rng.uniform(-1, 1, (count, 3)) * [2, 2, 0.3], rng.random((count, 3))
    options = {"voxel_size": 0.25, "seed_spacing": 0.25 * ratio, "weights": weights, "min_points": 3}
    with mock.patch("voxloom.ops.supervoxels.function.cpu", reference):
        expected = supervoxels(xyz, colors, **options)
    np.testing.assert_array_equal(supervoxels(xyz, colors, **options), expected)


def test_a_floor_is_cut_into_the_cells_of_its_seeds():
    xyz = floor(3.3)
    ids = supervoxels(xyz, None, voxel_size=0.1, seed_spacing=1.1, min_points=1)
    cells = (xyz[:, :2] // 1.1) @ [3, 1]
    np.testing.assert_array_equal(ids, cells + 1)


def test_regions_stop_at_a_change_of_colour_only_if_colour_counts():
    xyz = floor(2.2)
    dark = xyz[:, 0] < 0.8
    colors = np.repeat(dark[:, None], 3, axis=1).astype(float)

    def mixed(weights):
        ids = supervoxels(xyz, colors, voxel_size=0.1, seed_spacing=1.1, weights=weights, min_points=1)
        return set(ids[dark]) & set(ids[~dark])

    assert mixed((1, 0, 0))
    assert not mixed((0.5, 0.5, 0))


def test_regions_never_jump_a_gap_and_strays_are_in_none():
    ground = floor(1.1)
    xyz = np.concatenate([ground, ground + np.array([0, 0, 0.5]), [[30, 30, 30]]])
    ids = supervoxels(xyz, None, voxel_size=0.1, seed_spacing=1.1, min_points=1)
    assert ids.tolist() == [0] * len(ground) + [1] * len(ground) + [0]
    assert not supervoxels(xyz, None, voxel_size=0.1, seed_spacing=1.1, min_points=len(ground) + 1).any()


def test_neither_threads_nor_order_nor_a_map_position_matter():
    rng = np.random.default_rng(0)
    xyz = rng.integers(0, [8192, 8192, 32], (40_000, 3)) / 128
    options = {"voxel_size": 0.25, "seed_spacing": 4.0}
    ids, order = supervoxels(xyz, None, **options), rng.permutation(len(xyz))
    torch.set_num_threads(3)
    assert ids.max() > 100
    np.testing.assert_array_equal(supervoxels(xyz[order] + [386_000, 5_819_000, 0], None, **options), ids[order])


@pytest.mark.parametrize("count", [0, 1, 5])
def test_tiny_clouds_have_no_regions(count):
    assert supervoxels(np.ones((count, 3)), None, voxel_size=0.1, seed_spacing=1).tolist() == [0] * count


def test_copies_of_a_point_are_one_voxel_to_the_kernels():
    xyz, options = floor(2.2), {"voxel_size": 0.1, "seed_spacing": 1.1, "min_points": 1}
    with mock.patch.object(cpu, "grow", wraps=cpu.grow) as grow:
        ids = supervoxels(np.r_[xyz, np.tile(xyz[0], (50_000, 1))], None, **options)
    assert len(grow.call_args.args[0]) == len(xyz)
    np.testing.assert_array_equal(ids[: len(xyz)], supervoxels(xyz, None, **options))
    assert (ids[len(xyz) :] == ids[0]).all()
