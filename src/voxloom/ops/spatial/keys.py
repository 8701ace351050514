"""Packing cell coordinates into 64-bit keys whose order is the cells' lexicographic order."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from voxloom.errors import InputError

KEY_LIMIT = 2**63


class Box(NamedTuple):
    """Bounds that some cells lie within, both ends included. They are on the host, so using them never waits."""

    low: tuple[int, ...]
    high: tuple[int, ...]

    @classmethod
    def of(cls, coords: Tensor) -> "Box":
        """The tight box of (N, 4) coordinates."""
        if not len(coords):
            return cls((0,) * 4, (0,) * 4)
        axes = coords.T.contiguous()
        return cls(*map(tuple, torch.stack([axes.amin(dim=1), axes.amax(dim=1)]).tolist()))

    def joined(self, other: "Box") -> "Box":
        return Box(tuple(map(min, self.low, other.low)), tuple(map(max, self.high, other.high)))


def constant(values: Sequence[int], like: Tensor) -> Tensor:
    """`like.new_tensor(values)`, which on a GPU would wait for all the work before it."""
    return torch.tensor(values, dtype=like.dtype, device="cpu").to(like.device, non_blocking=True)


def pack(
    sets: Sequence[Tensor], reach: Sequence[int] = (0, 0, 0, 0), box: Box | None = None
) -> tuple[list[Tensor], list[int]]:
    """Keys for several sets of cells, in one shared layout that is fitted to their bounds.

    Args:
        sets: (N, 4) integer coordinates each.
        reach: For each axis, the largest step that will be added to a cell.
        box: Their bounds, if known, so that nothing is read from the device.

    Returns:
        (N,) int64 keys for each set, and what one step along each axis adds to a key.
    """
    axes = torch.cat([coords.T for coords in sets], dim=1).to(torch.int64, memory_format=torch.contiguous_format)
    if not axes.shape[1]:
        return [axes[0] for _ in sets], [0, 0, 0, 1]
    box = box or Box.of(axes.T)
    axes -= constant(box.low, axes)[:, None]
    extents = _extents(box, reach)
    if math.prod(extents) >= KEY_LIMIT:
        axes = torch.stack([_close_gaps(axis, step + 1) for axis, step in zip(axes, reach, strict=True)])
        extents = _extents(Box.of(axes.T), reach)
    if math.prod(extents) >= KEY_LIMIT:
        raise InputError("These voxels are too many and too scattered to index. Use larger voxels, or split the batch.")
    steps = [math.prod(extents[axis + 1 :]) for axis in range(4)]
    keys = axes[3]
    for axis in range(3):
        keys.add_(axes[axis], alpha=steps[axis])
    return list(keys.split([len(coords) for coords in sets])), steps


def _extents(box: Box, reach: Sequence[int]) -> list[int]:
    return [high - low + step + 1 for low, high, step in zip(*box, reach, strict=True)]


def _close_gaps(values: Tensor, widest: int) -> Tensor:
    """Shrink empty stretches of an axis to `widest`, which changes neither order nor who is whose neighbour."""
    distinct, inverse = values.unique(return_inverse=True)
    return distinct.diff(prepend=distinct[:1]).clamp(max=widest).cumsum(0)[inverse]


def argsort(keys: Tensor) -> Tensor:
    """The stable order of non-negative keys."""
    if not keys.is_cpu or not len(keys):
        return keys.argsort(stable=True)
    row_bits = len(keys).bit_length()
    if int(keys.max()).bit_length() + row_bits > 63:
        return keys.argsort(stable=True)
    # NumPy sorts values with vector instructions, many times faster than any argsort: let the row ride in the key.
    tagged = (keys.numpy() << row_bits) | np.arange(len(keys))
    tagged.sort()
    return torch.from_numpy(tagged & ((1 << row_bits) - 1))


def distinct(keys: Tensor) -> Tensor:
    """The non-negative values among some keys, once each and rising."""
    if not keys.is_cpu:
        return torch.nn.functional.pad(keys.clamp(min=-1), (1, 0), value=-1).unique()[1:]
    values = keys.numpy()
    return torch.from_numpy(np.sort(values[values >= 0])).unique_consecutive()


def distinct_cells(coords: Tensor, box: Box | None = None) -> tuple[Tensor, Tensor]:
    """Group the rows of (N, 4) coordinates by cell. `box` is as for `pack`.

    Returns:
        (M,) the first row in each cell, with cells in sorted order, and (N,) the cell of each row.
    """
    (keys,), _ = pack([coords], box=box)
    order = argsort(keys)
    ordered = keys[order]
    opens = torch.ones_like(ordered, dtype=torch.bool)
    opens[1:] = ordered[1:] != ordered[:-1]
    cell_of_row = torch.empty_like(order)
    cell_of_row[order] = opens.cumsum(0) - 1
    return order[opens], cell_of_row
