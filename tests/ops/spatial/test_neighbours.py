import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from voxloom import InputError
from voxloom.ops.farthest import reference as plain_farthest
from voxloom.ops.farthest.function import farthest_points
from voxloom.ops.spatial.kd_tree import reference
from voxloom.ops.spatial.kd_tree.cpu import Tree
from voxloom.ops.spatial.kd_tree.function import nearest


@given(st.integers(0, 1000), st.sampled_from([1, 16, 17, 700]), st.sampled_from([1, 5, 20]), st.booleans())
def test_the_tree_finds_what_comparing_every_pair_does(seed, count, k, repeated):
    torch.manual_seed(seed)
    torch.set_num_threads(seed % 3 + 1)
    points, queries = torch.randn(count, 3).double(), 2 * torch.randn(2100, 3).double()
    points, queries = (points.round() if repeated else points) + 5e6, queries + 5e6
    distances, rows = nearest(points, queries, k)
    found = min(k, count)
    assert_close(distances[:, :found], reference.nearest(points, queries, found)[0])
    assert_close((points[rows[:, :found]] - queries[:, None]).norm(dim=-1), distances[:, :found])
    assert (rows[:, :found].sort().values.diff() > 0).all()
    assert (rows[:, found:] == -1).all() and distances[:, found:].isinf().all()


def test_nothing_is_found_out_of_reach_in_an_empty_cloud_or_for_an_invalid_query():
    queries = np.array([[0.5, 0, 0], [3, 0, 0], [np.nan, 0, 0]])
    assert Tree(np.zeros((1, 3))).query(queries, reach=1)[1].tolist() == [[0], [-1], [-1]]
    assert nearest(np.empty((0, 3)), queries)[1].tolist() == [[-1]] * 3
    with pytest.raises(InputError, match="not finite"):
        nearest(queries, queries)


@given(st.integers(0, 1000), st.sampled_from([3, 50, 300]))
def test_farthest_points_match_plain_torch(seed, count):
    torch.manual_seed(seed)
    torch.set_num_threads(seed % 3 + 1)
    xyz, weights = torch.randint(100, (3, count, 3)).float(), torch.randint(4, (3, count)).float()
    assert torch.equal(farthest_points(xyz, weights, 40), plain_farthest.farthest_points(xyz, weights, 40))


def test_farthest_points_weigh_squared_distance_and_skip_weightless_points():
    xyz = torch.tensor([[[-9.0, 0, 0], [0, 0, 0], [2, 0, 0], [3, 0, 0], [50, 0, 0]]])
    assert farthest_points(xyz, torch.tensor([[0.0, 1, 3, 1, 0]]), 4).tolist() == [[1, 2, 3, 1]]
