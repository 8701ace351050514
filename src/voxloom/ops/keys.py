"""Packing cell coordinates into 64-bit keys whose order is the cells' lexicographic order."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from voxloom.errors import InputError

_KEY_LIMIT = 2**63


def pack(sets: Sequence[Tensor], reach: Sequence[int] = (0, 0, 0, 0)) -> tuple[list[Tensor], list[int]]:
    """Keys for several sets of cells, in one shared layout that is fitted to their bounds.

    Args:
        sets: (N, 4) integer coordinates each.
        reach: For each axis, the largest step that will be added to a cell.

    Returns:
        (N,) int64 keys for each set, and what one step along each axis adds to a key.
    """
    axes = torch.cat([coords.T for coords in sets], dim=1).to(torch.int64, memory_format=torch.contiguous_format)
    if not axes.shape[1]:
        return [axes[0] for _ in sets], [0, 0, 0, 1]
    axes -= axes.amin(dim=1, keepdim=True)
    extents = _extents(axes, reach)
    if math.prod(extents) >= _KEY_LIMIT:
        axes = torch.stack([_close_gaps(axis, step + 1) for axis, step in zip(axes, reach, strict=True)])
        extents = _extents(axes, reach)
    if math.prod(extents) >= _KEY_LIMIT:
        raise InputError("These voxels are too many and too scattered to index. Use larger voxels, or split the batch.")
    steps = [math.prod(extents[axis + 1 :]) for axis in range(4)]
    keys = axes[3]
    for axis in range(3):
        keys.add_(axes[axis], alpha=steps[axis])
    return list(keys.split([len(coords) for coords in sets])), steps


def _extents(axes: Tensor, reach: Sequence[int]) -> list[int]:
    return [top + step + 1 for top, step in zip(axes.amax(dim=1).tolist(), reach, strict=True)]


def _close_gaps(values: Tensor, widest: int) -> Tensor:
    """Shrink empty stretches of an axis to `widest`, which changes neither order nor who is whose neighbour."""
    distinct, inverse = values.unique(return_inverse=True)
    return distinct.diff(prepend=distinct[:1]).clamp(max=widest).cumsum(0)[inverse]


def argsort(keys: Tensor) -> Tensor:
    """The stable order of non-negative keys."""
    if keys.device.type != "cpu" or not len(keys):
        return keys.argsort(stable=True)
    row_bits = len(keys).bit_length()
    if int(keys.max()).bit_length() + row_bits > 63:
        return keys.argsort(stable=True)
    # NumPy sorts values with vector instructions, many times faster than any argsort: let the row ride in the key.
    tagged = (keys.numpy() << row_bits) | np.arange(len(keys))
    tagged.sort()
    return torch.from_numpy(tagged & ((1 << row_bits) - 1))


def distinct_cells(coords: Tensor) -> tuple[Tensor, Tensor]:
    """Group the rows of (N, 4) coordinates by cell.

    Returns:
        (M,) the first row in each cell, with cells in sorted order, and (N,) the cell of each row.
    """
    (keys,), _ = pack([coords])
    order = argsort(keys)
    ordered = keys[order]
    opens = torch.ones_like(ordered, dtype=torch.bool)
    opens[1:] = ordered[1:] != ordered[:-1]
    cell_of_row = torch.empty_like(order)
    cell_of_row[order] = opens.cumsum(0) - 1
    return order[opens], cell_of_row
