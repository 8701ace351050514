"""Weighted farthest-point sampling in plain PyTorch."""

import torch
from torch import Tensor


def farthest_points(xyz: Tensor, weights: Tensor, count: int) -> Tensor:
    """See `function.farthest_points`."""
    first = (weights > 0).to(torch.uint8).argmax(dim=1)
    chosen, gaps = [first], torch.full_like(weights, torch.finfo(weights.dtype).max)
    for _ in range(count - 1):
        x, y, z = (xyz - xyz.take_along_dim(chosen[-1][:, None, None], dim=1)).unbind(dim=-1)
        gaps = torch.minimum(gaps, weights * (x * x + y * y + z * z))
        largest, row = gaps.max(dim=1)
        chosen.append(row.where(largest > 0, first))
    return torch.stack(chosen, dim=1)
