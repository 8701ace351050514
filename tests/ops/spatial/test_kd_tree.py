import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from voxloom import InputError
from voxloom.ops.spatial.kd_tree import cpu, reference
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


class CountedReads(np.ndarray):
    reads = 0

    def __getitem__(self, index):
        CountedReads.reads += 1
        return super().__getitem__(index)


def test_copies_of_a_point_do_not_lengthen_a_search():
    others = np.random.default_rng(0).normal(size=(2000, 3))
    queries = np.r_[np.zeros((1, 3)), others[:30] / 100]
    for copies in (1000, 100_000):
        tree, CountedReads.reads = Tree(np.r_[others, np.zeros((copies, 3))]), 0
        distances, rows = np.empty((len(queries), 8)), np.empty((len(queries), 8), np.int64)
        arrays = tree.points.view(CountedReads), tree.order, tree.spans, tree.boxes
        cpu._search.py_func(0, len(queries), *arrays, queries, np.inf, distances, rows)
        np.testing.assert_allclose(distances[:, -1], np.linalg.norm(queries, axis=1))
        assert CountedReads.reads / 3 / len(queries) < 400


def test_copies_of_a_point_do_not_lengthen_a_split():
    points, CountedReads.reads = np.zeros((2000, 3)).view(CountedReads), 0
    cpu._quickselect.py_func(points, np.arange(2000), 0, 0, 1999, 1000)
    assert CountedReads.reads < 10 * len(points)
