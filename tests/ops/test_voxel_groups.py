import pytest
import torch
from torch.testing import assert_close

from voxloom.ops.voxel_groups import cpu, reference


@pytest.mark.parametrize("seed", range(12))
def test_groups_match_the_reference(seed):
    generator = torch.Generator().manual_seed(seed)
    count, most_voxels, most_points = torch.randint(1, 300, (3,), generator=generator).tolist()
    points = (8 * torch.randn(count * (seed > 0), 3 + seed % 3, generator=generator)).round() / 4  # Many lie on faces.
    points[::17, seed % 3] = (torch.nan, torch.inf, -1e30)[seed // 4]
    low, size = -3 * torch.rand(3, generator=generator).round(), torch.tensor([0.5, 0.25, 2.0]) * (1 + seed % 4)
    arguments = points, low, size, torch.tensor([9, 14, 3]), most_voxels // 4 + 1, most_points % 5 + 1
    assert_close(cpu.group_points(*arguments), reference.group_points(*arguments), rtol=0, atol=0, equal_nan=True)
