"""The innermost loops of sparse convolution on the CPU, generated as explicit vector code.

numba's auto-vectoriser reaches about a sixth of their speed. Output channels are cut into panels of `PANEL` columns,
and a microkernel keeps a few rows of one panel in registers. Each docstring gives the loop that is emitted; `simd`
explains the notation. An argument `x_at` is an offset into the flat array `x`.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
from numba import from_dtype

from voxloom.ops.runtime import Accumulator, Index, Pointer, generated, loop, products, simd
from voxloom.ops.runtime.vectors import Vector, broadcast, load
from voxloom.ops.sparse_conv.formats import BFLOAT16, FLOAT32, INT8, SCALE_WORDS

PANEL = simd.LANES * simd.BLOCK_VECTORS
BLOCK_ROWS, TAIL_ROWS = simd.BLOCK_ROWS, 4
"""Rows in a full block, and in the smaller one that finishes a list."""
WEIGHT_TYPES = {FLOAT32: np.float32, BFLOAT16: np.int32, INT8: np.uint32}
"""numba compiles a kernel for each type of its arguments, so the type of packed weights names their format."""

_PRODUCTS = {FLOAT32: simd.multiply_add, BFLOAT16: products.bfloat16_pairs, INT8: products.int8}


def _gather_gemm(
    features: Pointer,
    width: Index,
    sources: Pointer,
    targets: Pointer,
    first: Index,
    last: Index,
    weights: Pointer,
    weights_at: Index,
    panels: Index,
    sums: Pointer,
    sums_at: Index,
    pitch: Index,
    *,
    rows: int,
    vectors: int,
) -> None:
    """Gather a few input rows, multiply them by some panels of one offset's weights, and scatter-add the products.

        for panel in range(panels):
            for word in range(width):
                for pair in range(first, min(first + rows, last + 1)):
                    sums[targets[pair], panel, :] += features[sources[pair], word] * weights[panel, word, :]

    The type of `weights` says which format both hold: see `WEIGHT_TYPES`. Only the first `vectors` of a panel are used.
    """
    format = next(format for format, kind in WEIGHT_TYPES.items() if from_dtype(kind) == weights.dtype)
    depth = width - SCALE_WORDS if format == INT8 else width
    # Where fewer than `rows` pairs remain, the last is repeated, and writes the same values again.
    pairs = [(first + row).at_most(last) for row in range(rows)]
    input_rows = [features + (sources + pair).load_index() * width for pair in pairs]
    output_rows = [sums + (sums_at + (targets + pair).load_index() * pitch) for pair in pairs]
    with loop(panels, plain=True) as panel:
        matrix = weights + (weights_at + panel * width * PANEL)
        # The block meets `sums` only at the end, so the multipliers never wait for those rows to reach the cache.
        block = Accumulator(sums.builder, rows, vectors, _PRODUCTS[format])
        with loop(depth, plain=True, unroll=2) as word:
            block.add_outer_product([row + word for row in input_rows], matrix + word * PANEL)
        places = [row + panel * PANEL for row in output_rows]
        if format == INT8:
            _add_scaled(block, [row + depth for row in input_rows], matrix + depth * PANEL, places)
        else:
            block.write(places, add=True)


def _add_scaled(block: Accumulator, row_scales: list[Pointer], column_scales: Pointer, places: list[Pointer]) -> None:
    """Turn a block's exact integer sums into the products of the values that the codes stand for, and add those.

    sums[row, column] += block[row, column] * step[row] * step[column] + zero[row] * weight_sum[column]
    """
    builder, lanes, results = column_scales.builder, simd.LANES, []
    for totals, scales, place in zip(block.values(), row_scales, places, strict=True):
        step, zero = broadcast(scales, lanes), broadcast(scales + 1, lanes)
        for vector, total in enumerate(totals):
            column = vector * lanes
            exact = Vector(builder, builder.sitofp(Vector(builder, total).bits(), total.type))
            result = zero.times_plus(load(column_scales + (PANEL + column), lanes), load(place + column, lanes))
            results.append(((exact * load(column_scales + column, lanes)).times_plus(step, result), place + column))
    for result, place in results:  # After every load, since a row may be named twice.
        result.store(place)


def _outer_products(
    inputs: Pointer,
    row_starts: Pointer,
    first: Index,
    last: Index,
    gradients: Pointer,
    gradients_at: Index,
    pairs: Index,
    sums: Pointer,
    sums_at: Index,
    *,
    rows: int,
    ragged: bool,
) -> None:
    """Add to the weight gradient of a few input channels and one panel of output channels.

        for pair in range(pairs):
            for channel in range(first, min(first + rows, last + 1)):
                sums[channel, :PANEL] += inputs[row_starts[pair] + channel] * gradients[pair, :PANEL]

    Unless it is `ragged`, all `rows` channels must exist, which makes their offsets constants.
    """
    steps = [(last - first).at_most(row) if ragged else row for row in range(rows)]
    output_rows = [sums + (sums_at + (first + step) * PANEL) for step in steps]
    block = Accumulator(sums.builder, rows, simd.BLOCK_VECTORS)
    with loop(pairs) as pair:
        input_row = inputs + first + (row_starts + pair).load_index()
        block.add_outer_product([input_row + step for step in steps], gradients + (gradients_at + pair * PANEL))
    block.write(output_rows, add=True)


@generated
def copy_row(
    source: Pointer, source_at: Index, target: Pointer, target_at: Index, panel_step: Index, count: Index
) -> None:
    """Copy a row into panels that lie `panel_step` apart.

    for column in range(count):
        target[column // PANEL * panel_step + column % PANEL] = source[column]
    """
    for panel, within, lanes in _column_loops(count):
        values = (source + (source_at + panel * PANEL) + within).load(lanes)
        (target + (target_at + panel * panel_step) + within).store(values)


def _column_loops(count: Index) -> Iterator[tuple[Index, Index | int, int]]:
    """Emit a loop over a row's whole panels, a vector at a time, and then one over the rest, a float at a time.

    Yields:
        Inside each loop's body: the panel, the column within it, and how many columns to handle.
    """
    with loop(count // PANEL) as panel:
        for within in range(0, PANEL, simd.LANES):
            yield panel, within, simd.LANES
    with loop(count % PANEL) as column:
        yield count // PANEL, column, 1


gather_gemm = generated(partial(_gather_gemm, rows=BLOCK_ROWS, vectors=simd.BLOCK_VECTORS))
gather_gemm_tail = generated(partial(_gather_gemm, rows=TAIL_ROWS, vectors=simd.BLOCK_VECTORS))
gather_gemm_half = generated(partial(_gather_gemm, rows=BLOCK_ROWS, vectors=simd.BLOCK_VECTORS // 2))
outer_products = generated(partial(_outer_products, rows=BLOCK_ROWS, ragged=False))
outer_products_tail = generated(partial(_outer_products, rows=TAIL_ROWS, ragged=True))
