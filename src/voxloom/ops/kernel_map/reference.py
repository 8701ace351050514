"""Matching cells by binary search, on any device."""

from collections.abc import Sequence

import torch
from torch import Tensor

from voxloom.ops.kernel_map.window import Window
from voxloom.ops.spatial import keys


def search(sources: Tensor, corners: Tensor, shifts: Sequence[int]) -> tuple[Tensor, Tensor]:
    """(K, M) int32 ranks among rising keys of each corner plus each shift, and whether that key is really there."""
    wanted = corners[None] + keys.constant(shifts, corners)[:, None]
    ranks = torch.searchsorted(sources, wanted, out_int32=True).clamp_(max=len(sources) - 1)
    return ranks, sources.index_select(0, ranks.flatten()).view_as(wanted) == wanted


def match(
    sources: Tensor, corners: Tensor, window: Window, steps: Sequence[int], symmetric: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """Find every source key that lies in a target's window.

    Args:
        sources: (N,) rising keys of the input cells.
        corners: (M,) rising keys of the lowest corner of each output's window.
        window: The kernel.
        steps: What one cell along each axis adds to a key.
        symmetric: The windows are centred on the sources themselves, which a kernel may exploit.

    Returns:
        (P,) int32 source ranks, (P,) int32 target ranks, and (K + 1,) int64 places where each offset's pairs start.
    """
    ranks, hit = search(sources, corners, window.shifts(steps))
    offsets, targets = hit.nonzero(as_tuple=True)
    return ranks[offsets, targets], targets.int(), torch.nn.functional.pad(hit.sum(dim=1).cumsum(0), (1, 0))
