"""Matching cells by binary search, on any device."""

from collections.abc import Sequence

import torch
from torch import Tensor


def match(
    sources: Tensor, corners: Tensor, columns: Sequence[int], depth: int, spacing: int, symmetric: bool
) -> tuple[Tensor, Tensor, list[int]]:
    """Find every source key that lies in a target's window.

    Args:
        sources: (N,) rising keys of the input cells.
        corners: (M,) rising keys of the lowest corner of each output's window.
        columns: What each (x, y) offset adds to a key.
        depth: Number of offsets along z.
        spacing: Their distance from each other.
        symmetric: The windows are centred on the sources themselves, which a kernel may exploit.

    Returns:
        (P,) int32 source ranks, (P,) int32 target ranks, and the number of pairs of each offset.
    """
    shifts = corners.new_tensor([column + z * spacing for column in columns for z in range(depth)])
    wanted = corners[None] + shifts[:, None]
    found = torch.searchsorted(sources, wanted, out_int32=True).clamp_(max=len(sources) - 1)
    hit = sources[found] == wanted
    offsets, targets = hit.nonzero(as_tuple=True)
    return found[offsets, targets], targets.int(), hit.sum(dim=1).tolist()
