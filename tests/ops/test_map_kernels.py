import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from voxloom.ops.range_image import cpu as sight
from voxloom.ops.range_image import reference as plain_sight
from voxloom.ops.spatial.voxel_table import reference as plain_table
from voxloom.ops.spatial.voxel_table.cpu import REACH, VoxelTable, add_rows

seeds = st.integers(0, 2**32 - 1)


@given(seeds, st.lists(st.integers(0, 1500), min_size=1, max_size=4), st.sampled_from([0.05, 1.0, 30.0]))
def test_the_voxel_table_numbers_voxels_like_the_reference_while_it_grows(seed, counts, size):
    rng, table = np.random.default_rng(seed), VoxelTable(size, room=4)
    batches = [rng.normal(0, 5, (count, 3)) for count in counts]
    wanted, cells = plain_table.rows(batches, size)
    for batch, rows in zip(batches, wanted, strict=True):
        assert np.array_equal(table.rows(batch), rows)
    assert np.array_equal(table.cells(), cells)
    values, (ours, theirs) = rng.normal(size=(len(rows), 2)), np.zeros((2, len(table), 2))
    rows[::3] = -1
    add_rows(ours, rows, values)
    plain_table.add_rows(theirs, rows, values)
    assert np.allclose(ours, theirs)


def test_points_out_of_reach_get_no_row():
    table = VoxelTable(1.0)
    xyz = np.array([[REACH, 0, 0], [0, np.nan, 0], [0, 0, -np.inf], [REACH - 1, 1 - REACH, -0.5]])
    assert table.rows(xyz).tolist() == [-1, -1, -1, 0]
    assert table.cells().tolist() == [[REACH - 1, 1 - REACH, -1]]


@given(seeds, st.integers(1, 200), st.integers(1, 20), st.integers(3, 20), st.sampled_from([1, 2]))
def test_range_images_and_sightings_match_the_reference(seed, count, rows, columns, threads):
    torch.set_num_threads(threads)
    rng = np.random.default_rng(seed)
    returns, points = rng.normal(0, 5, (count, 3)), rng.normal(0, 3, (300, 3))
    bounds = sight.range_bounds(returns, rows, columns)
    assert np.allclose(bounds, plain_sight.range_bounds(returns, rows, columns))
    pose, (ours, theirs) = np.eye(4)[[1, 2, 0, 3]], np.zeros((2, len(points), 2), np.int32)
    pose[:3, 3] = rng.normal(size=3)
    sight.count_sightings(points, pose, bounds, 0.2, ours)
    plain_sight.count_sightings(points, pose, bounds, 0.2, theirs)
    assert np.array_equal(ours, theirs)


def test_a_point_before_a_wall_is_seen_through_and_one_behind_it_is_not_seen():
    y, z = np.mgrid[-3:3:0.05, -3:3:0.05].reshape(2, -1)
    bounds, counts = sight.range_bounds(np.c_[np.full_like(y, 10), y, z], 200, 600), np.zeros((4, 2), np.int32)
    sight.count_sightings(np.array([[5.0, 0, 0], [10, 1, 1], [15, 0, 0], [-5, 0, 0]]), np.eye(4), bounds, 0.3, counts)
    assert counts.tolist() == [[1, 0], [0, 1], [0, 0], [0, 0]]
