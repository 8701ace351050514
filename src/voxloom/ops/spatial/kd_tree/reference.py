"""Nearest neighbours by comparing every pair, in plain PyTorch."""

import torch
from torch import Tensor

_PAIRS_AT_ONCE = 2**24


def nearest(points: Tensor, queries: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """(Q, k) distances, ascending, and rows of `points`. Needs `k <= len(points)`."""
    found = [
        _squared_distances(block, points).topk(k, dim=1, largest=False)
        for block in queries.split(max(1, _PAIRS_AT_ONCE // max(1, len(points))))
    ]
    return torch.cat([each.values for each in found]).sqrt(), torch.cat([each.indices for each in found])


def _squared_distances(queries: Tensor, points: Tensor) -> Tensor:
    """(Q, N). On a GPU, `cdist`'s exact mode launches a block for each pair, and its other mode loses small gaps."""
    x, y, z = (ours[:, None] - theirs for ours, theirs in zip(queries.T, points.T.contiguous(), strict=True))
    return x.square_().addcmul_(y, y).addcmul_(z, z)
