"""Ordering output rows for an implicit GEMM, on the map's own device and without reading anything back from it.

A block of rows multiplies every offset that any of its rows has. Sorting rows by which offsets they have, with the
rarest as the highest bits, puts like with like and spares most of those products.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from voxloom.ops.kernel_map import KernelMap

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


def _make_plan(kernel_map: KernelMap) -> Plan:
    source, target, volume = kernel_map.source, kernel_map.target, kernel_map.volume
    blocks = -(-target.count // ROWS)
    # Spare pairs fall in an extra line of the table, before or after those of the offsets.
    pairs = torch.arange(len(source.rows), device=source.rows.device)
    table = source.rows.new_full((volume + 2, blocks * ROWS), -1)
    table[torch.searchsorted(kernel_map.starts, pairs, right=True), target.rows] = source.rows
    order = _masks(table[1:-1], kernel_map.starts.diff()).argsort(stable=True)
    table = table[1:-1].index_select(1, order)
    needed = (table >= 0).view(volume, blocks, ROWS).any(dim=2).T
    offsets = (~needed).to(torch.uint8).argsort(dim=1, stable=True)
    rows = order.masked_fill(order >= target.count, -1)
    return Plan(rows.int(), table, offsets.int().contiguous(), needed.sum(dim=1).int())


def _masks(table: Tensor, sizes: Tensor) -> Tensor:
    bits = min(len(sizes), _MASK_BITS) - 1 - sizes.argsort(stable=True).argsort()
    values = (bits >= 0).long() << bits.clamp(min=0)
    return ((table >= 0) * values[:, None]).sum(dim=0)
