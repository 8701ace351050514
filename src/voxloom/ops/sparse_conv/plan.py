"""Ordering output rows for an implicit GEMM, on the map's own device and without reading anything back from it.

A block of rows multiplies every offset that any of its rows has. Sorting rows by which offsets they have, with the
rarest as the highest bits, puts like with like and spares most of those products.
"""

from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from voxloom.ops.kernel_map.pairs import KernelMap

ROWS = 64
"""Output rows in a block."""
_MASK_BITS = 62


class Plan(NamedTuple):
    """All int32. The rows are padded to whole blocks."""

    rows: Tensor
    """(blocks * ROWS,) the output row in each place; -1 for padding."""
    sources: Tensor
    """(K, blocks * ROWS) the input row that each place reads under each offset, or -1."""
    offsets: Tensor
    """(blocks, K) the offsets that each block needs, first."""
    counts: Tensor
    """(blocks,) how many those are."""


def plan(kernel_map: KernelMap) -> Plan:
    """The cached plan of a map's outputs."""
    cache = kernel_map.target.cache
    if "plan" not in cache:
        cache["plan"] = _make_plan(kernel_map)
    return cache["plan"]


def device_bounds(kernel_map: KernelMap) -> Tensor:
    """The map's bounds, cached as (K + 1,) int64 on its device."""
    target = kernel_map.target
    if "bounds" not in target.cache:
        target.cache["bounds"] = torch.tensor(kernel_map.bounds).to(target.ranks.device, non_blocking=True)
    return target.cache["bounds"]


def _make_plan(kernel_map: KernelMap) -> Plan:
    source, target, volume = kernel_map.source, kernel_map.target, kernel_map.volume
    blocks = -(-target.count // ROWS)
    offset_of_pair = torch.repeat_interleave(device_bounds(kernel_map).diff(), output_size=kernel_map.bounds[-1])
    table = source.rows.new_full((volume, blocks * ROWS), -1)
    table[offset_of_pair, target.rows] = source.rows
    order = _masks(table, kernel_map.bounds).argsort(stable=True)
    table = table.index_select(1, order)
    needed = (table >= 0).view(volume, blocks, ROWS).any(dim=2).T
    offsets = (~needed).to(torch.uint8).argsort(dim=1, stable=True)
    rows = order.masked_fill(order >= target.count, -1)
    return Plan(rows.int(), table, offsets.int().contiguous(), needed.sum(dim=1).int())


def _masks(table: Tensor, bounds: tuple[int, ...]) -> Tensor:
    sizes = [end - start for start, end in pairwise(bounds)]
    rarest = sorted(range(len(sizes)), key=sizes.__getitem__)[:_MASK_BITS]
    values = [0] * len(sizes)
    for place, offset in enumerate(rarest):
        values[offset] = 1 << (len(rarest) - 1 - place)
    return ((table >= 0) * torch.tensor(values).to(table.device, non_blocking=True)[:, None]).sum(dim=0)
