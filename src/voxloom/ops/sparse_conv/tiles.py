"""The CPU kernels' loops over tiles of output rows, around the microkernels.

One thread owns a tile and visits its offsets in order, so there are no atomics and every sum has the same order at any
thread count.
"""

import numpy as np

from voxloom.ops.runtime import kernel, prefetch_line
from voxloom.ops.runtime.scratch import LINE, aligned_zeros
from voxloom.ops.sparse_conv.formats import Rows
from voxloom.ops.sparse_conv.microkernels import (
    BLOCK_ROWS,
    PANEL,
    TAIL_ROWS,
    copy_row,
    gather_gemm,
    gather_gemm_half,
    gather_gemm_tail,
    outer_products,
    outer_products_tail,
)
from voxloom.ops.sparse_conv.write_back import row_pitch, write_back

TILE = 512
"""Output rows in a tile of the weight gradient."""
_WIDE = 128
"""From this many channels on, the weight gradient copies its input rows."""
_PAIRS, _WIDE_PAIRS = 64, 128
"""Pairs that the weight gradient packs at once."""


@kernel
def find_starts(ranks: np.ndarray, bounds: np.ndarray, count: int, size: int) -> np.ndarray:
    """(tiles + 1, K): where the pairs of each tile of `size` rows begin within each offset."""
    starts = np.empty(((count + size - 1) // size + 1, len(bounds) - 1), np.int64)
    for offset in range(len(bounds) - 1):
        low = bounds[offset]
        for tile in range(len(starts)):
            high = min(low + size, bounds[offset + 1]) if tile else low
            while low < high:
                middle = (low + high) // 2
                if ranks[middle] < tile * size:
                    low = middle + 1
                else:
                    high = middle
            starts[tile, offset] = low
    return starts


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
        prefetch_line(values, at + LINE * line)
    return at + LINE * lines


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
    size: int,
    sweep: int,
    terms: np.ndarray,
    steps: int,
    residual: Rows,
    out: Rows,
) -> None:
    """Fill the output rows of tiles `start:stop`, of `size` rows each.

        for each tile:
            for each kernel offset, and each sweep of that many panels of output channels:
                for each block of the offset's pairs that end in the tile:
                    sums[targets] += features[sources] @ weights[offset, panels]
            out[rows of the tile] = epilogue(sums)

    `weights` is (K, panels, words, PANEL), and `starts` is from `find_starts`. `targets` are ranks among the sorted
    cells, which `order` turns into rows. See `write_back` for the epilogue.
    """
    sums = aligned_zeros(size * row_pitch(out.channels))
    for tile in range(start, stop):
        base = tile * size
        _sum_tile(features, weights, sources, targets, starts, tile, size, sweep, sums, out)
        write_back(sums, order, base, min(size, len(order) - base), terms, steps, residual, out)


@kernel(_nrt=False)
def _sum_tile(
    features: np.ndarray,
    weights: np.ndarray,
    sources: np.ndarray,
    targets: np.ndarray,
    starts: np.ndarray,
    tile: int,
    size: int,
    sweep: int,
    sums: np.ndarray,
    out: Rows,
) -> None:
    volume, panels, width, _ = weights.shape
    base, pitch, (count, out_width) = tile * size, row_pitch(out.channels), out.words.shape
    whole = (out.channels + PANEL // 2 - 1) // PANEL  # Any panel after these is at most half full.
    # While this tile is summed, fetch a few lines per block of its outputs and of the next tile's inputs.
    next_in, next_out = (base + size) * len(features) // count * width, base * out_width
    last_in, last_out = next_in + 3 * size // 2 * width, next_out + size * out_width
    for offset in range(volume):
        first, last = starts[tile, offset], starts[tile + 1, offset] - 1
        for panel in range(0, whole, sweep):
            at, sums_at = (offset * panels + panel) * width * PANEL, panel * PANEL - base * pitch
            swept, pair = min(sweep, whole - panel), first
            while pair <= last:
                next_in = _prefetch_lines(features, next_in, last_in, 3 * swept)
                next_out = _prefetch_lines(out.words, next_out, last_out, 2 * swept)
                if _fills_a_block(last + 1 - pair):
                    gather_gemm(features, width, sources, targets, pair, last, weights, at, swept, sums, sums_at, pitch)
                    pair += BLOCK_ROWS
                else:
                    gather_gemm_tail(
                        features, width, sources, targets, pair, last, weights, at, swept, sums, sums_at, pitch
                    )
                    pair += TAIL_ROWS
        if whole < panels:
            at, sums_at = (offset * panels + whole) * width * PANEL, whole * PANEL - base * pitch
            for pair in range(first, last + 1, BLOCK_ROWS):
                gather_gemm_half(features, width, sources, targets, pair, last, weights, at, 1, sums, sums_at, pitch)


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
    wide, pitch = min(inputs, outputs) >= _WIDE, inputs + LINE
    batch = _WIDE_PAIRS if wide else _PAIRS
    panel_step = (batch + 1) * PANEL
    row_starts = np.empty(batch, np.int64)
    left = aligned_zeros(batch * pitch) if wide else features.reshape(-1)
    right = aligned_zeros(panels * panel_step)
    for job in range(start, stop):
        group, share = divmod(job, shares)
        for offset in range(share, volume, shares):
            sums[group, offset] = 0
        for tile in range(group * tiles // groups, (group + 1) * tiles // groups):
            # A job that owns every offset prefetches the next tile's rows, as `convolve` does.
            following = (tile + 1) * TILE
            next_in, next_out = following * len(features) // len(gradient) * inputs, following * outputs
            window = TILE if shares == 1 else 0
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
