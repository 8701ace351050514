import torch
from hypothesis import given
from hypothesis import strategies as st

from voxloom.ops.farthest import reference as plain_farthest
from voxloom.ops.farthest.function import farthest_points


@given(st.integers(0, 1000), st.sampled_from([3, 50, 300]))
def test_farthest_points_match_plain_torch(seed, count):
    torch.manual_seed(seed)
    torch.set_num_threads(seed % 3 + 1)
    xyz, weights = torch.randint(100, (3, count, 3)).float(), torch.randint(4, (3, count)).float()
    assert torch.equal(farthest_points(xyz, weights, 40), plain_farthest.farthest_points(xyz, weights, 40))


def test_farthest_points_weigh_squared_distance_and_skip_weightless_points():
    xyz = torch.tensor([[[-9.0, 0, 0], [0, 0, 0], [2, 0, 0], [3, 0, 0], [50, 0, 0]]])
    assert farthest_points(xyz, torch.tensor([[0.0, 1, 3, 1, 0]]), 4).tolist() == [[1, 2, 3, 1]]
