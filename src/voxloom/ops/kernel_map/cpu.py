"""Matching cells by merging sorted keys: one pass for each (x, y) column of the kernel."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from voxloom.ops.kernel_map.window import Triple, Window
from voxloom.ops.runtime import kernel, parallel_for

_SMALL = 4096


def match(
    sources: Tensor, corners: Tensor, window: Window, steps: Sequence[int], symmetric: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """See `reference.match`."""
    volume, depth, spacing = window.volume, window.size[2], window.dilation[2]
    columns = window.shifts(steps)[::depth]
    searched = len(columns) // 2 + 1 if symmetric else len(columns)
    found = np.empty((searched * depth, 2, len(corners) + 1), np.int32)
    counts = np.zeros(searched * depth, np.int64)
    arguments = (sources.numpy(), corners.numpy(), np.array(columns, np.int64), depth, spacing, found, counts)
    parallel_for(_merge_columns, searched, *arguments, grain=searched if len(corners) < _SMALL else 1)
    lists = [found[offset, :, :count] for offset, count in enumerate(counts)]
    # A pair of one offset, with its ends swapped, is a pair of the opposite offset.
    lists += [lists[volume - 1 - offset][::-1] for offset in range(len(lists), volume)]
    source_ranks, target_ranks = (torch.from_numpy(np.concatenate([pairs[end] for pairs in lists])) for end in (0, 1))
    return source_ranks, target_ranks, torch.from_numpy(np.cumsum([0, *(pairs.shape[1] for pairs in lists)]))


def match_parents(cells: Tensor, parents: Tensor, stride: Triple) -> tuple[Tensor, Tensor, Tensor]:
    """`match` for a window the size of its stride, from (N, 4) sorted cells and the (N,) rank of each one's parent."""
    lists = _group_by_offset(cells.contiguous().numpy(), parents.numpy(), *stride)
    source_ranks, target_ranks, starts = map(torch.from_numpy, lists)
    return source_ranks, target_ranks, starts


@kernel
def _group_by_offset(
    cells: np.ndarray, parents: np.ndarray, x: int, y: int, z: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A counting sort, which keeps the cells of each offset in order."""
    offsets, starts = np.empty(len(cells), np.int64), np.zeros(x * y * z + 1, np.int64)
    for rank in range(len(cells)):
        offsets[rank] = (cells[rank, 1] % x * y + cells[rank, 2] % y) * z + cells[rank, 3] % z
        starts[offsets[rank] + 1] += 1
    for offset in range(x * y * z):
        starts[offset + 1] += starts[offset]
    sources, targets, places = np.empty(len(cells), np.int32), np.empty(len(cells), np.int32), starts.copy()
    for rank in range(len(cells)):
        place = places[offsets[rank]]
        sources[place], targets[place], places[offsets[rank]] = rank, parents[rank], place + 1
    return sources, targets, starts


@kernel
def _merge_columns(
    start: int,
    stop: int,
    sources: np.ndarray,
    corners: np.ndarray,
    columns: np.ndarray,
    depth: int,
    spacing: int,
    found: np.ndarray,
    counts: np.ndarray,
) -> None:
    span = (depth - 1) * spacing
    for column in range(start, stop):
        filled = np.zeros(depth, np.int64)  # Private, so that threads share no cache line.
        cursor = 0
        for target in range(len(corners)):
            lowest = corners[target] + columns[column]
            while cursor < len(sources) and sources[cursor] < lowest:
                cursor += 1
            source = cursor
            while source < len(sources) and sources[source] - lowest <= span:
                z = sources[source] - lowest
                if spacing == 1 or z % spacing == 0:
                    z = z if spacing == 1 else z // spacing
                    found[column * depth + z, 0, filled[z]] = source
                    found[column * depth + z, 1, filled[z]] = target
                    filled[z] += 1
                source += 1
        for z in range(depth):
            counts[column * depth + z] = filled[z]
