import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from voxloom.ops.voxel_sums import VALUES, add_points, reference


@given(seed=st.integers(0, 99), count=st.integers(0, 200), width=st.integers(0, 4), classes=st.integers(0, 3))
def test_the_kernel_adds_what_the_reference_does(seed, count, width, classes):
    rng = np.random.default_rng(seed)
    points = rng.integers(-1, 7, count), rng.uniform(-50, 50, (count, 3)), rng.normal(size=3)
    fields = rng.random((count, width), np.float32), rng.integers(-1, classes, count), rng.random(count) < 0.2
    ours, theirs = np.ones((2, 7, VALUES + width + classes), np.float32)
    add_points(ours, *points, *fields)
    reference.add_points(theirs, *points, *fields)
    np.testing.assert_allclose(ours, theirs, atol=1e-4)
