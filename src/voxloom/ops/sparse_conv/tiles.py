"""The CPU kernels' loops over tiles of output rows.

One thread owns a tile and visits its offsets in order, so there are no atomics and every sum has the same order at any
thread count. numba's cache does not notice edits to `blocks.py`: touch this file after one.
"""

import numpy as np

from voxloom.ops.runtime.simd import BLOCK_ROWS, prefetch
from voxloom.ops.runtime.threads import kernel
from voxloom.ops.sparse_conv.blocks import (
    PANEL,
    TAIL_ROWS,
    copy_row,
    drain_row,
    drain_row_with_residual,
    outer_block,
    outer_tail,
    pair_block,
    pair_tail,
)

_TILE = 512
_PAIRS, _WIDE_PAIRS = 64, 128
_WIDE = 128


@kernel
def find_starts(ranks: np.ndarray, bounds: np.ndarray, count: int) -> np.ndarray:
    """(tiles + 1, K): where each tile's pairs begin within each offset."""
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
    """Zeros that start on a cache line, so that no panel straddles two."""
    block = np.zeros(count + 16, np.float32)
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
def convolve(
    start: int,
    stop: int,
    features: np.ndarray,
    weights: np.ndarray,
    sources: np.ndarray,
    targets: np.ndarray,
    starts: np.ndarray,
    order: np.ndarray,
    finish: np.ndarray,
    residual: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill the rows of some tiles. `order` and `residual` are empty where there is none."""
    volume, panels, inputs, _ = weights.shape
    count, outputs = out.shape
    panel_step = (_TILE + 1) * PANEL  # One spare row keeps the panels of a row in different cache sets.
    sums = _scratch(panels * panel_step)
    for tile in range(start, stop):
        base = tile * _TILE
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
            sums_at, out_at = (rank - base) * PANEL, (order[rank] if len(order) else rank) * outputs
            if len(residual):
                drain_row_with_residual(sums, sums_at, panel_step, finish, residual, out, out_at, outputs)
            else:
                drain_row(sums, sums_at, panel_step, finish, residual, out, out_at, outputs)


@kernel
def correlate(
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
    """Fill `sums[group, share::shares]` for some jobs `group * shares + share`. A group is a run of tiles."""
    groups, volume, panels, inputs, _ = sums.shape
    outputs, tiles = gradient.shape[1], len(starts) - 1
    # Narrow inputs are read in place. Wide rows lie a power of two apart, and would crowd into a few cache sets.
    wide, pitch = min(inputs, outputs) >= _WIDE, inputs + 16
    most = _WIDE_PAIRS if wide else _PAIRS
    rows, panel_step = np.empty(most, np.int64), (most + 1) * PANEL
    left, right = _scratch(most * pitch) if wide else features.reshape(-1), _scratch(panels * panel_step)
    for job in range(start, stop):
        group, share = divmod(job, shares)
        for offset in range(share, volume, shares):
            sums[group, offset] = 0
        for tile in range(group * tiles // groups, (group + 1) * tiles // groups):
            following = (tile + 1) * _TILE
            next_in, next_out = following * len(features) // len(gradient) * inputs, following * outputs
            ahead = _TILE if shares == 1 else 0
            last_in, last_out = next_in + 3 * ahead // 2 * inputs, next_out + ahead * outputs
            for offset in range(share, volume, shares):
                end = starts[tile + 1, offset]
                for first in range(starts[tile, offset], end, most):
                    pairs = min(most, end - first)
                    for i in range(pairs):
                        rows[i] = i * pitch if wide else sources[first + i] * inputs
                        if wide:
                            copy_row(features, sources[first + i] * inputs, left, rows[i], PANEL, inputs)
                        copy_row(gradient, targets[first + i] * outputs, right, i * PANEL, panel_step, outputs)
                    for panel in range(panels):
                        right_at = panel * panel_step
                        sums_at = ((group * volume + offset) * panels + panel) * inputs * PANEL
                        channel, last = 0, inputs - 1
                        while channel < inputs:
                            next_in = _fetch_ahead(features, next_in, last_in, 5)
                            next_out = _fetch_ahead(gradient, next_out, last_out, 4)
                            if inputs - channel >= BLOCK_ROWS and _fills_a_block(inputs - channel):
                                outer_block(left, rows, channel, last, right, right_at, pairs, sums, sums_at)
                                channel += BLOCK_ROWS
                            else:
                                outer_tail(left, rows, channel, last, right, right_at, pairs, sums, sums_at)
                                channel += TAIL_ROWS
