import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from tests.ops.spatial.test_surface import directions, few, generator
from voxloom.ops.matching import ball_planes, cpu, reference
from voxloom.ops.spatial import Tree


@few
@given(st.integers(0, 1000))
def test_shape_histograms(seed):
    rng = generator(seed)
    # On a lattice that the radius misses, float32 cannot move a neighbour across the edge of a neighbourhood.
    xyz = (64 * rng.normal(size=(400, 3))).round() / 64 + 1e6
    arguments = xyz, directions(rng, 400), rng.permutation(400)[:150], 1.00006
    assert_allclose(cpu.shape_histograms(*arguments), reference.shape_histograms(*arguments), atol=1e-3)


@few
@given(st.integers(0, 1000), st.sampled_from([3, 64, 150]))
def test_consistent_groups(seed, count):
    source, target = generator(seed).integers(12, size=(2, count, 3)).astype(float)
    arguments = source, target, 1.2345
    assert_array_equal(cpu.consistent_groups(*arguments), reference.consistent_groups(*arguments))


@pytest.mark.parametrize("count", [1, 20, 3000])
def test_ball_planes(count):
    rng = generator(count)
    xyz = rng.normal(size=(count, 3)) * [2, 1, 0.1] + 1e5
    centres, radii = xyz[rng.integers(count, size=600)] + 0.01, rng.uniform(0.05, 3, 600)
    planes = ball_planes(Tree(xyz), centres, radii)
    counts, centroids, normals, variances = reference.ball_planes(xyz, centres, radii)
    assert np.array_equal(planes.counts, counts)
    assert_allclose(planes.centroids, centroids, rtol=0, atol=1e-8)
    assert_allclose(planes.variances, variances, atol=1e-7)
    assert_allclose(np.abs((planes.normals * normals).sum(axis=1))[counts > 5], 1, atol=1e-6)
    empty = ball_planes(Tree(xyz), np.zeros((1, 3)), 1.0)
    assert empty.counts == 0 and not empty.centroids.any()
