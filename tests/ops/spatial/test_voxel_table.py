import numpy as np
from hypothesis import given
from hypothesis import strategies as st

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


@given(seeds, st.sampled_from([0, 1, 100]))
def test_boxes_and_points_share_one_numbering(seed, room):
    rng, table = np.random.default_rng(seed), VoxelTable(1.0, room=room)
    low = rng.integers(-6, 6, (5, 3))
    boxes = np.c_[low, low + rng.integers(-1, 4, (5, 3))].astype(np.int32)
    inside = np.concatenate([np.mgrid[tuple(map(slice, box[:3], box[3:] + 1))].reshape(3, -1).T for box in boxes])
    points = rng.normal(0, 3, (seed % 20, 3))
    (_, wanted), cells = plain_table.rows([points, inside], 1.0)
    table.rows(points)
    assert np.array_equal(table.rows_in_boxes(boxes, 10**6), np.unique(wanted))
    assert np.array_equal(table.cells(), cells)
