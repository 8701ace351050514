import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from voxloom import InputError, SparseVoxels, ops


def test_negative_points_round_down():
    cells = ops.voxelize([[0.05, 0, 0], [-0.05, 0, 0], [0.06, 0, 0], [0.05, 0, 0]], 0.1, batch=[0, 0, 0, 1])
    assert cells.coords.tolist() == [[0, -1, 0, 0], [0, 0, 0, 0], [1, 0, 0, 0]]
    assert (cells.first.tolist(), cells.inverse.tolist()) == ([1, 0, 3], [1, 0, 1, 2])


def test_invalid_points_are_refused():
    with pytest.raises(InputError, match="not finite"):
        ops.voxelize([[float("nan"), 0, 0]], 0.1)


def test_mistakes_are_explained():
    x = SparseVoxels([[0, 0, 0, 0]], torch.ones(1, 1))
    for call, message in [
        (lambda: ops.voxelize(torch.ones(3, 3), 0.1, batch=[0, 1]), "one index a point"),
        (lambda: ops.points_to_voxels(torch.ones(2, 1), [0, 2], 2), "from 0 to 1"),
        (lambda: ops.points_to_voxels(torch.ones(2), [0, 1], 2), r"\(N, C\)"),
        (lambda: ops.voxels_to_points(x, [[float("nan"), 0, 0]]), "not finite"),
    ]:
        with pytest.raises(InputError, match=message):
            call()


def test_means_of_narrow_types_are_right():
    assert ops.points_to_voxels(torch.tensor([[10], [255]], dtype=torch.uint8), [0, 0], 1).tolist() == [[132.5]]
    mean = ops.points_to_voxels(torch.ones(3000, 1, dtype=torch.bfloat16), [0] * 3000, 1)
    assert (mean.dtype, mean.tolist()) == (torch.bfloat16, [[1]])


def test_points_far_from_every_voxel_get_zero():
    x = SparseVoxels([[0, 0, 0, 0], [0, 0, 0, 1]], torch.tensor([[1.0], [3.0]]))
    positions = [[0.5, 0.5, 1], [0.5, 0.5, -1], [0.5, 0.5, 2.5], [1e30, 0, 0], [0, -1e30, 0], [0.5, 0.5, 1]]
    assert ops.voxels_to_points(x, positions, batch=[0] * 5 + [1]).flatten().tolist() == [2, 0, 0, 0, 0, 0]


@given(st.integers(0, 1000), st.sampled_from([1, 5, 32]), st.sampled_from([torch.float32, torch.float64]))
def test_exchange_matches_plain_torch(seed, width, dtype):
    torch.manual_seed(seed)
    torch.set_num_threads(seed % 3 + 1)
    occupied = torch.rand(2, 6, 6, 6) < 0.6
    grid = torch.randn(2, 6, 6, 6, width, dtype=dtype, requires_grad=True)
    voxels = SparseVoxels(occupied.nonzero() - torch.tensor([0, 3, 3, 3]), grid[occupied])
    positions = torch.rand(2, 1500, 3, dtype=dtype) * 6 - 3
    ours = ops.voxels_to_points(voxels, positions.flatten(0, 1), batch=torch.arange(2).repeat_interleave(1500))
    planes = (torch.cat([grid, torch.ones_like(grid[..., :1])], dim=-1) * occupied[..., None]).movedim(-1, 1)
    sampled = torch.nn.functional.grid_sample(planes, positions.flip(-1)[:, None, None] / 3, align_corners=False)
    sampled = sampled.movedim(1, -1).reshape(3000, -1)
    supported = sampled[:, -1] > 0.01
    theirs = sampled[supported, :-1] / sampled[supported, -1:]

    inverse = torch.randint(40, (len(theirs),))
    ours = ops.points_to_voxels(ours[supported], inverse, 41)
    theirs = torch.stack([theirs[inverse == voxel].mean(dim=0).nan_to_num() for voxel in range(41)])
    torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-4)
    gradients = (torch.autograd.grad(each.square().sum(), grid) for each in (ours, theirs))
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-4)
