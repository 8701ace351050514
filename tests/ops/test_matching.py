from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from tests.ops.spatial.test_surface import directions, few, generator
from voxloom.ops.matching import cpu, reference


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
