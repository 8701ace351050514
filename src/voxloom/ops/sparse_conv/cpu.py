"""Fused sparse convolution on the CPU, in float32.

Outputs are cut into tiles that fit the cache. One thread owns a tile and visits its offsets in order, so there are no
atomics and every sum has the same order at any thread count.
"""

import numpy as np
import torch
from torch import Tensor

from voxloom.ops.kernel_map.pairs import KernelMap
from voxloom.ops.memory import empty_floats
from voxloom.ops.simd import BLOCK_ROWS, prefetch
from voxloom.ops.sparse_conv.blocks import PANEL, TAIL_ROWS, copy_row, outer_block, outer_tail, pair_block, pair_tail
from voxloom.ops.threads import kernel, parallel_for

_TILE = 512
_PACKED_PAIRS = 128
_MOST_GROUPS = 16
_MOST_PARTIAL_SUMS = 2**21
_NO_ORDER = np.empty(0, np.int32)


def convolve(features: Tensor, weight: Tensor, kernel_map: KernelMap) -> Tensor:
    """See `reference.convolve`."""
    target = kernel_map.target
    starts = _tile_starts(kernel_map)
    out = empty_floats(target.count, weight.shape[2])
    order = _NO_ORDER if target.order is None else target.order.numpy()
    pairs = (kernel_map.source.rows.numpy(), target.ranks.numpy(), starts)
    parallel_for(_convolve_tiles, len(starts) - 1, _array(features), _pack(weight), *pairs, order, out.numpy())
    return out


def weight_gradient(features: Tensor, gradient: Tensor, kernel_map: KernelMap) -> Tensor:
    """See `reference.weight_gradient`.

    Groups of tiles are summed apart and then added in order. Their number follows from the sizes alone.
    """
    starts = _tile_starts(kernel_map)
    volume, inputs, outputs = kernel_map.volume, features.shape[1], gradient.shape[1]
    panels = -(-outputs // PANEL)
    groups = max(1, min(_MOST_GROUPS, (len(starts) - 1) // 4, _MOST_PARTIAL_SUMS // (volume * inputs * outputs)))
    shares = 1 if groups >= 4 * torch.get_num_threads() else volume
    sums = empty_floats(groups, volume, panels, inputs, PANEL).zero_()
    pairs = (kernel_map.source.rows.numpy(), kernel_map.target.rows.numpy(), starts)
    parallel_for(_correlate_tiles, groups * shares, _array(features), _array(gradient), *pairs, shares, sums.numpy())
    total = sums[0]
    for partial in sums[1:]:
        total += partial
    return total.transpose(1, 2).reshape(volume, inputs, panels * PANEL)[:, :, :outputs].clone()


def _array(values: Tensor) -> np.ndarray:
    return values.detach().contiguous().numpy()


def _pack(weight: Tensor) -> np.ndarray:
    """(K, in, out) weights as [offset][panel][input][PANEL], so that a block reads them in one sweep."""
    volume, inputs, outputs = weight.shape
    padded = weight.detach()
    if outputs % PANEL:
        padded = torch.nn.functional.pad(padded, (0, -outputs % PANEL))
    return padded.reshape(volume, inputs, -1, PANEL).transpose(1, 2).contiguous().numpy()


def _tile_starts(kernel_map: KernelMap) -> np.ndarray:
    """(tiles + 1, K): where each tile's pairs begin within each offset."""
    target = kernel_map.target
    if "tiles" not in target.cache:
        target.cache["tiles"] = _find_tile_starts(target.ranks.numpy(), np.array(kernel_map.bounds), target.count)
    return target.cache["tiles"]


@kernel
def _find_tile_starts(ranks: np.ndarray, bounds: np.ndarray, count: int) -> np.ndarray:
    starts = np.empty(((count + _TILE - 1) // _TILE + 1, len(bounds) - 1), np.int64)
    for offset in range(len(bounds) - 1):
        low = bounds[offset]
        for tile in range(len(starts)):
            high = min(low + _TILE, bounds[offset + 1]) if tile else low
            while low < high:
                middle = (low + high) // 2
                if ranks[middle] < tile * _TILE:
                    low = middle + 1
                else:
                    high = middle
            starts[tile, offset] = low
    return starts


@kernel
def _scratch(count: int) -> np.ndarray:
    """Floats that start on a cache line, so that no panel straddles two."""
    block = np.empty(count + 16, np.float32)
    skip = (64 - np.int64(block.ctypes.data) % 64) % 64 // 4
    return block[skip : skip + count]


@kernel(inline="always")
def _fills_a_block(rows: int) -> bool:
    """Whether a full block wastes less on the remaining rows than tail blocks would."""
    return rows > 2 * TAIL_ROWS or TAIL_ROWS < rows <= BLOCK_ROWS


@kernel(inline="always")
def _fetch_ahead(values: np.ndarray, at: int, end: int, lines: int) -> int:
    if at >= end:
        return at
    for line in range(lines):
        prefetch(values, at + 16 * line)
    return at + 16 * lines


@kernel
def _convolve_tiles(
    start: int,
    stop: int,
    features: np.ndarray,
    weights: np.ndarray,
    sources: np.ndarray,
    targets: np.ndarray,
    starts: np.ndarray,
    order: np.ndarray,
    out: np.ndarray,
) -> None:
    volume, panels, inputs, _ = weights.shape
    count, outputs = out.shape
    panel_step = (_TILE + 1) * PANEL  # One spare row keeps the panels of a row in different cache sets.
    sums = _scratch(panels * panel_step)
    for tile in range(start, stop):
        base = tile * _TILE
        sums[:] = 0
        # While this tile is summed, fetch a few lines per block of its outputs and of the next tile's inputs.
        next_in, next_out = (base + _TILE) * len(features) // count * inputs, base * outputs
        last_in, last_out = next_in + 3 * _TILE // 2 * inputs, next_out + _TILE * outputs
        for offset in range(volume):
            first, end = starts[tile, offset], starts[tile + 1, offset]
            for panel in range(panels):
                weights_at = (offset * panels + panel) * inputs * PANEL
                sums_at = panel * panel_step - base * PANEL
                pair = first
                while pair < end:
                    next_in = _fetch_ahead(features, next_in, last_in, 3)
                    next_out = _fetch_ahead(out, next_out, last_out, 2)
                    if _fills_a_block(end - pair):
                        pair_block(
                            features, inputs, sources, targets, pair, end - 1, weights, weights_at, sums, sums_at
                        )
                        pair += BLOCK_ROWS
                    else:
                        pair_tail(features, inputs, sources, targets, pair, end - 1, weights, weights_at, sums, sums_at)
                        pair += TAIL_ROWS
        for rank in range(base, min(base + _TILE, count)):
            row = order[rank] if len(order) else rank
            copy_row(sums, (rank - base) * PANEL, panel_step, out, row * outputs, PANEL, outputs)


@kernel
def _correlate_tiles(
    start: int,
    stop: int,
    features: np.ndarray,
    gradient: np.ndarray,
    sources: np.ndarray,
    targets: np.ndarray,
    starts: np.ndarray,
    shares: int,
    sums: np.ndarray,
) -> None:
    groups, volume, panels, inputs, _ = sums.shape
    outputs, tiles = gradient.shape[1], len(starts) - 1
    length = inputs + 16  # Rows a power of two apart would share a few cache sets.
    panel_step = (_PACKED_PAIRS + 1) * PANEL
    left = _scratch(_PACKED_PAIRS * length)
    right = _scratch(panels * panel_step)
    right[:] = 0
    for job in range(start, stop):
        group, share = divmod(job, shares)
        for tile in range(group * tiles // groups, (group + 1) * tiles // groups):
            next_in, next_out = (
                (tile + 1) * _TILE * len(features) // len(gradient) * inputs,
                (tile + 1) * _TILE * outputs,
            )
            ahead = _TILE if shares == 1 else 0
            last_in, last_out = next_in + 3 * ahead // 2 * inputs, next_out + ahead * outputs
            for offset in range(share, volume, shares):
                end = starts[tile + 1, offset]
                for first in range(starts[tile, offset], end, _PACKED_PAIRS):
                    pairs = min(_PACKED_PAIRS, end - first)
                    for i in range(pairs):
                        copy_row(features, sources[first + i] * inputs, PANEL, left, i * length, PANEL, inputs)
                        copy_row(gradient, targets[first + i] * outputs, PANEL, right, i * PANEL, panel_step, outputs)
                    for panel in range(panels):
                        right_at = panel * panel_step
                        sums_at = ((group * volume + offset) * panels + panel) * inputs * PANEL
                        channel = 0
                        while channel < inputs:
                            next_in = _fetch_ahead(features, next_in, last_in, 5)
                            next_out = _fetch_ahead(gradient, next_out, last_out, 4)
                            if _fills_a_block(inputs - channel):
                                outer_block(left, length, channel, inputs - 1, right, right_at, pairs, sums, sums_at)
                                channel += BLOCK_ROWS
                            else:
                                outer_tail(left, length, channel, inputs - 1, right, right_at, pairs, sums, sums_at)
                                channel += TAIL_ROWS
