"""Where each grid's corners lie in one shared table.

A stack of grids is an (L, 6) int64 tensor. A row holds: the cells along a side of the unit cube; the grid's first row
in the table; a mask; and three multipliers m. Corner (i, j, k) has row `first + ((i m0 ^ j m1 ^ k m2) & mask)`, or
`first + i m0 + j m1 + k m2` where the mask is 0. A multiplier of 0 makes the grid a plane.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

_PRIMES = (1, 2654435761, 805459861)


def volume_levels(cells: Sequence[int], table_bits: int | None) -> tuple[Tensor, int]:
    """Grids of given resolutions, and the rows that they need. Those with over 2^`table_bits` corners are hashed."""
    levels, rows = [], 0
    for count in cells:
        side = count + 1
        size = side**3 if table_bits is None else min(side**3, 2**table_bits)
        addressing = (size - 1, *_PRIMES) if size < side**3 else (0, 1, side, side**2)
        levels.append((count, rows, *addressing))
        rows += size
    return torch.tensor(levels), rows


def plane_levels(side: int) -> tuple[Tensor, int]:
    """The xy, xz and yz planes with `side` corners each way, and the rows that they need."""
    strides = [(1, side, 0), (1, 0, side), (0, 1, side)]
    return torch.tensor([(side - 1, index * side**2, 0, *each) for index, each in enumerate(strides)]), 3 * side**2
