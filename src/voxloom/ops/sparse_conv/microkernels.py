"""The innermost loops of sparse convolution on the CPU, generated as explicit vector code.

numba's auto-vectoriser reaches about a sixth of their speed. Output channels are cut into panels of `PANEL` columns,
and a microkernel keeps a few rows of one panel in registers. Each docstring gives the loop that is emitted; `simd`
explains the notation. An argument `x_at` is an offset into the flat array `x`.
"""

from collections.abc import Iterator
from functools import partial

from numba import types

from voxloom.ops.runtime import Accumulator, Index, Pointer, generated, loop, products, simd

PANEL = simd.LANES * simd.BLOCK_VECTORS
BLOCK_ROWS, TAIL_ROWS = simd.BLOCK_ROWS, 4
"""Rows in a full block, and in the smaller one that finishes a list."""


def _gather_gemm(
    features: Pointer,
    channels: Index,
    sources: Pointer,
    targets: Pointer,
    first: Index,
    last: Index,
    weights: Pointer,
    weights_at: Index,
    sums: Pointer,
    sums_at: Index,
    *,
    rows: int,
) -> None:
    """Gather a few input rows, multiply them by one panel of one offset's weights, and scatter-add the products.

        for channel in range(channels):
            for pair in range(first, min(first + rows, last + 1)):
                sums[targets[pair], :PANEL] += features[sources[pair], channel] * weights[channel, :PANEL]

    Features and weights are float32, or int32 that each hold the bfloat16 of two adjacent channels.
    """
    # Where fewer than `rows` pairs remain, the last is repeated, and writes the same values again.
    pairs = [(first + row).at_most(last) for row in range(rows)]
    input_rows = [features + (sources + pair).load_index() * channels for pair in pairs]
    output_rows = [sums + (sums_at + (targets + pair).load_index() * PANEL) for pair in pairs]
    # The block meets `sums` only at the end, so the multipliers never wait for those rows to reach the cache.
    product = products.bfloat16_pairs if weights.dtype == types.int32 else simd.multiply_add
    block = Accumulator(sums.builder, rows, simd.BLOCK_VECTORS, product)
    with loop(channels) as channel:
        block.add_outer_product([row + channel for row in input_rows], weights + (weights_at + channel * PANEL))
    block.write(output_rows, add=True)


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


def _write_back(
    sums: Pointer,
    sums_at: Index,
    panel_step: Index,
    epilogue: Pointer,
    residual: Pointer,
    out: Pointer,
    out_at: Index,
    count: Index,
    *,
    with_residual: bool,
) -> None:
    """Apply the epilogue to one row of sums, write it out, and clear the sums for the next tile.

        for column in range(count):
            out[column] = max(sums[column] * scale[column] + shift[column] + residual[column], floor)
            sums[column] = 0

    The panels of `sums` lie `panel_step` apart. `epilogue` holds `count` scales, `count` shifts and the floor.
    """
    builder = out.builder
    scales, shifts = epilogue, epilogue + count
    floors = {lanes: (shifts + count).broadcast(lanes) for lanes in (simd.LANES, 1)}
    for panel, within, lanes in _column_loops(count):
        column = panel * PANEL + within
        total = sums + (sums_at + panel * panel_step) + within
        value = builder.fmul(total.load(lanes), (scales + column).load(lanes))
        value = builder.fadd(value, (shifts + column).load(lanes))
        if with_residual:
            value = builder.fadd(value, (residual + out_at + column).load(lanes))
        below = builder.fcmp_ordered("<", value, floors[lanes])  # False for a NaN, which therefore stays.
        (out + out_at + column).store(builder.select(below, floors[lanes], value))
        total.store(value.type(None))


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


gather_gemm = generated(partial(_gather_gemm, rows=BLOCK_ROWS))
gather_gemm_tail = generated(partial(_gather_gemm, rows=TAIL_ROWS))
outer_products = generated(partial(_outer_products, rows=BLOCK_ROWS, ragged=False))
outer_products_tail = generated(partial(_outer_products, rows=TAIL_ROWS, ragged=True))
write_back = generated(partial(_write_back, with_residual=False))
write_back_with_residual = generated(partial(_write_back, with_residual=True))
