import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from voxloom.ops.spatial.surface import cpu, reference

few = settings(max_examples=6)


def generator(seed):
    torch.set_num_threads(seed % 3 + 1)
    return np.random.default_rng(seed)


def directions(rng, *shape):
    vectors = rng.normal(size=(*shape, 3))
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


@given(st.integers(0, 1000), st.sampled_from([1, 40, 3000]), st.sampled_from([0.01, 0.5, 20.0]))
def test_cell_means(seed, count, size):
    rng = generator(seed)
    xyz, grid = rng.normal(size=(count, 3)), np.c_[Rotation.random(rng=rng).as_matrix() / size, rng.normal(size=3)]
    for ours, theirs in zip(cpu.cell_means(xyz, grid), reference.cell_means(xyz, grid), strict=True):
        assert_allclose(ours, theirs, atol=1e-12)


def test_points_beyond_the_grid_are_left_out():
    xyz = np.array([[1e30, 0, 0], [np.nan, 0, 0], [-0.5, 0, 0], [0.5, 0, 0]])
    assert cpu.cell_means(xyz, np.eye(4)[:3])[1].tolist() == [2, 3]


@few
@given(st.integers(0, 1000), st.sampled_from([0.0, 1e-3, 0.5]))
def test_fit_planes(seed, thickness):
    rng = generator(seed)
    xyz = Rotation.random(rng=rng).apply(rng.normal(size=(300, 3)) * [2, 1, thickness]) + 1e5
    rows = np.array([rng.permutation(300)[:12] for _ in range(100)])
    rows[::2, 8:] = -1
    (normals, variances), (true_normals, true_variances) = (m.fit_planes(xyz, rows) for m in (cpu, reference))
    assert_allclose(variances, true_variances, atol=1e-7)
    assert_allclose(np.abs((normals * true_normals).sum(axis=1)), 1, atol=1e-7)


@pytest.mark.parametrize("step", [[0, 0, 0], [1, 0, 0], [1, 2, 3]])
def test_a_point_or_a_line_still_gets_a_unit_normal(step):
    normals, _ = cpu.fit_planes(np.arange(5.0)[:, None] * step, np.arange(5)[None])
    assert np.linalg.norm(normals) == pytest.approx(1)


@few
@given(st.integers(0, 1000))
def test_gicp_equations(seed):
    rng = generator(seed)
    rows = np.where(rng.random((4, 600)) < 0.1, rng.integers(50, size=(4, 600)), -1)
    moving = rng.normal(size=(4, 600, 3)), directions(rng, 4, 600), rows
    arguments = *moving, rng.normal(size=(50, 3)), directions(rng, 50), rng.normal(size=(4, 3)), 0.01, 0.7
    assert_allclose(cpu.gicp_equations(*arguments), reference.gicp_equations(*arguments), atol=1e-9)
