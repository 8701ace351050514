"""The CPU kernels' loops over tiles of output rows, around the microkernels.

One thread owns a tile and visits its offsets in order, so there are no atomics and every sum has the same order at any
thread count.
"""

import numpy as np

from voxloom.ops.runtime import kernel, prefetch_line
from voxloom.ops.sparse_conv.microkernels import (
    BLOCK_ROWS,
    PANEL,
    TAIL_ROWS,
    copy_row,
    gather_gemm,
    gather_gemm_tail,
    outer_products,
    outer_products_tail,
    write_back,
    write_back_with_residual,
)

_TILE = 512
"""Output rows whose sums stay in the cache together."""
_LINE = 16
"""Floats in a cache line."""
_WIDE = 128
"""From this many channels on, the weight gradient copies its input rows."""
_PAIRS, _WIDE_PAIRS = 64, 128
"""Pairs that the weight gradient packs at once."""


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
def _aligned_zeros(count: int) -> np.ndarray:
    """Zeros that start on a cache line, so that no panel straddles two."""
    block = np.zeros(count + _LINE, np.float32)
    skip = (64 - np.int64(block.ctypes.data) % 64) % 64 // 4
    return block[skip : skip + count]


@kernel(inline="always")
def _fills_a_block(rows: int) -> bool:
    """Whether a full block wastes less on the remaining rows than tail blocks would."""
    return rows > 2 * TAIL_ROWS or TAIL_ROWS < rows <= BLOCK_ROWS


@kernel(inline="always")
def _prefetch_lines(values: np.ndarray, at: int, end: int, lines: int) -> int:
    """Prefetch a few cache lines from flat offset `at`, unless it has reached `end`. Returns where to go on."""
    if at >= end:
        return at
    for line in range(lines):
        prefetch_line(values, at + _LINE * line)
    return at + _LINE * lines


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
    epilogue: np.ndarray,
    residual: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill the output rows of tiles `start:stop`.

        for each tile:
            for each kernel offset, and each panel of output channels:
                for each block of the offset's pairs that end in the tile:
                    sums[targets] += features[sources] @ weights[offset, panel]
            for each row of the tile:
                out[row] = epilogue(sums[row])

    `weights` is (K, panels, in, PANEL), and `starts` is from `find_starts`. `targets` are ranks among the sorted cells,
    which `order` turns into rows. `order` and `residual` are empty where there is none.
    """
    volume, panels, inputs, _ = weights.shape
    count, outputs = out.shape
    panel_step = (_TILE + 1) * PANEL  # One spare row keeps the panels of a row in different cache sets.
    sums = _aligned_zeros(panels * panel_step)
    for tile in range(start, stop):
        base = tile * _TILE
        # While this tile is summed, fetch a few lines per block of its outputs and of the next tile's inputs.
        next_in = (base + _TILE) * len(features) // count * inputs
        next_out = base * outputs
        last_in, last_out = next_in + 3 * _TILE // 2 * inputs, next_out + _TILE * outputs
        for offset in range(volume):
            first, end = starts[tile, offset], starts[tile + 1, offset]
            for panel in range(panels):
                weights_at = (offset * panels + panel) * inputs * PANEL
                sums_at = panel * panel_step - base * PANEL
                pair = first
                while pair < end:
                    next_in = _prefetch_lines(features, next_in, last_in, 3)
                    next_out = _prefetch_lines(out, next_out, last_out, 2)
                    if _fills_a_block(end - pair):
                        gather_gemm(
                            features, inputs, sources, targets, pair, end - 1, weights, weights_at, sums, sums_at
                        )
                        pair += BLOCK_ROWS
                    else:
                        gather_gemm_tail(
                            features, inputs, sources, targets, pair, end - 1, weights, weights_at, sums, sums_at
                        )
                        pair += TAIL_ROWS
        for rank in range(base, min(base + _TILE, count)):
            row = order[rank] if len(order) else rank
            sums_at, out_at = (rank - base) * PANEL, row * outputs
            if len(residual):
                write_back_with_residual(sums, sums_at, panel_step, epilogue, residual, out, out_at, outputs)
            else:
                write_back(sums, sums_at, panel_step, epilogue, residual, out, out_at, outputs)


@kernel
def weight_gradient(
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
    """Fill `sums[group, share::shares]` for jobs `start:stop`, each `group * shares + share`.

        for each tile of the job's group, and each kernel offset of its share:
            for each batch of the offset's pairs that end in the tile:
                pack gradient[targets] into panels
                for each panel, and each block of input channels:
                    sums[group, offset, panel] += features[sources].T @ gradient[targets]

    `sums` is (groups, K, panels, in, PANEL), and a group is a run of tiles.
    """
    groups, volume, panels, inputs, _ = sums.shape
    outputs, tiles = gradient.shape[1], len(starts) - 1
    # Narrow inputs are read in place. Wide rows lie a power of two apart, and would crowd into a few cache sets.
    wide, pitch = min(inputs, outputs) >= _WIDE, inputs + _LINE
    batch = _WIDE_PAIRS if wide else _PAIRS
    panel_step = (batch + 1) * PANEL
    row_starts = np.empty(batch, np.int64)
    left = _aligned_zeros(batch * pitch) if wide else features.reshape(-1)
    right = _aligned_zeros(panels * panel_step)
    for job in range(start, stop):
        group, share = divmod(job, shares)
        for offset in range(share, volume, shares):
            sums[group, offset] = 0
        for tile in range(group * tiles // groups, (group + 1) * tiles // groups):
            # A job that owns every offset prefetches the next tile's rows, as `convolve` does.
            following = (tile + 1) * _TILE
            next_in, next_out = following * len(features) // len(gradient) * inputs, following * outputs
            window = _TILE if shares == 1 else 0
            last_in, last_out = next_in + 3 * window // 2 * inputs, next_out + window * outputs
            for offset in range(share, volume, shares):
                end = starts[tile + 1, offset]
                for first in range(starts[tile, offset], end, batch):
                    pairs = min(batch, end - first)
                    for i in range(pairs):
                        row_starts[i] = i * pitch if wide else sources[first + i] * inputs
                        if wide:
                            copy_row(features, sources[first + i] * inputs, left, row_starts[i], PANEL, inputs)
                        copy_row(gradient, targets[first + i] * outputs, right, i * PANEL, panel_step, outputs)
                    for panel in range(panels):
                        right_at = panel * panel_step
                        sums_at = ((group * volume + offset) * panels + panel) * inputs * PANEL
                        channel, last = 0, inputs - 1
                        while channel < inputs:
                            next_in = _prefetch_lines(features, next_in, last_in, 5)
                            next_out = _prefetch_lines(gradient, next_out, last_out, 4)
                            if inputs - channel >= BLOCK_ROWS and _fills_a_block(inputs - channel):
                                outer_products(left, row_starts, channel, last, right, right_at, pairs, sums, sums_at)
                                channel += BLOCK_ROWS
                            else:
                                outer_products_tail(
                                    left, row_starts, channel, last, right, right_at, pairs, sums, sums_at
                                )
                                channel += TAIL_ROWS
