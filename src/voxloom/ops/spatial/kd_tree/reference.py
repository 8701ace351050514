"""Nearest neighbours by comparing every pair, in plain PyTorch."""

import torch
from torch import Tensor

_PAIRS_AT_ONCE = 2**24


def nearest(points: Tensor, queries: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """(Q, k) distances, ascending, and rows of `points`. Needs `k <= len(points)`."""
    found = [
        torch.cdist(block, points, compute_mode="donot_use_mm_for_euclid_dist").topk(k, dim=1, largest=False)
        for block in queries.split(max(1, _PAIRS_AT_ONCE // max(1, len(points))))
    ]
    return torch.cat([each.values for each in found]), torch.cat([each.indices for each in found])
