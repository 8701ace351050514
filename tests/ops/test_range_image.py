import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from voxloom.ops.range_image import cpu, reference

seeds = st.integers(0, 2**32 - 1)


@given(seeds, st.integers(1, 200), st.integers(1, 20), st.integers(3, 20), st.sampled_from([1, 2]))
def test_range_images_and_sightings_match_the_reference(seed, count, rows, columns, threads):
    torch.set_num_threads(threads)
    rng = np.random.default_rng(seed)
    returns, points = rng.normal(0, 5, (count, 3)), rng.normal(0, 3, (300, 3))
    bounds = cpu.range_bounds(returns, rows, columns)
    assert np.allclose(bounds, reference.range_bounds(returns, rows, columns))
    pose, (ours, theirs) = np.eye(4)[[1, 2, 0, 3]], np.zeros((2, len(points), 2), np.int32)
    pose[:3, 3] = rng.normal(size=3)
    cpu.count_sightings(points, pose, bounds, 0.2, ours)
    reference.count_sightings(points, pose, bounds, 0.2, theirs)
    assert np.array_equal(ours, theirs)


def test_a_point_before_a_wall_is_seen_through_and_one_behind_it_is_not_seen():
    y, z = np.mgrid[-3:3:0.05, -3:3:0.05].reshape(2, -1)
    bounds, counts = cpu.range_bounds(np.c_[np.full_like(y, 10), y, z], 200, 600), np.zeros((4, 2), np.int32)
    cpu.count_sightings(np.array([[5.0, 0, 0], [10, 1, 1], [15, 0, 0], [-5, 0, 0]]), np.eye(4), bounds, 0.3, counts)
    assert counts.tolist() == [[1, 0], [0, 1], [0, 0], [0, 0]]
