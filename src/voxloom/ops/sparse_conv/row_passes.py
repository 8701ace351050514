"""Passes over a few rows of float32 sums while they are in the first cache: the epilogue, in explicit vector code.

Every pass takes `sums`, the offset `at` of its first row there, the `pitch` from one row to the next, the `count` of
rows and their `channels`. `simd` explains the notation, and `formats` the stored rows.
"""

from collections.abc import Callable, Iterator
from functools import partial
from operator import add
from typing import Any

from llvmlite import ir

from voxloom.ops.runtime import Index, Pointer, generated, loop, simd
from voxloom.ops.runtime.scratch import LINE
from voxloom.ops.runtime.vectors import (
    ROUNDER,
    Variable,
    Vector,
    broadcast,
    columns,
    constant,
    from_bits,
    from_index,
    gelu_together,
    integers,
    load,
)
from voxloom.ops.sparse_conv.formats import BFLOAT16, CODE_BITS, FLOAT32, INT8, LOWEST_CODE, SCALE_WORDS
from voxloom.ops.sparse_conv.microkernels import PANEL

_INT16, _INT32, _CODE = ir.IntType(16), ir.IntType(32), ir.IntType(CODE_BITS)
_LEAST_RANGE = 1e-30
_BFLOAT16_NAN = 0x7FC0

Combine = Callable[[Vector, Vector], Vector]


def _rows(sums: Pointer, at: Index, pitch: Index, count: Index) -> Iterator[tuple[Index, Pointer]]:
    with loop(count, plain=True) as index:
        yield index, sums + (at + index * pitch)


def _padded_columns(channels: Index) -> Iterator[Index]:
    """Emit a loop over whole vectors. Sums and terms have room for those beyond the last channel."""
    with loop((channels + (simd.LANES - 1)) // simd.LANES, plain=True) as vector:
        yield vector * simd.LANES


class _Reduction:
    """Combines what the two loops of `columns` meet in a row."""

    def __init__(self, builder: Any, combine: Combine, start: float) -> None:
        self._combine = combine
        self._parts = {lanes: Variable(constant(builder, start, lanes)) for lanes in (simd.LANES, 1)}

    def include(self, value: Vector) -> None:
        part = self._parts[value.lanes]
        part.set(self._combine(part.get(), value))

    def result(self) -> Vector:
        return self._combine(self._parts[simd.LANES].get().reduce(self._combine), self._parts[1].get())


@generated
def scale_and_shift(
    sums: Pointer, at: Index, pitch: Index, count: Index, channels: Index, terms: Pointer, terms_at: Index
) -> None:
    """`row = row * scales + shifts`. The shifts lie `pitch` after the scales in `terms`."""
    for column in _padded_columns(channels):
        scale, shift = (load(terms + (terms_at + column) + step, simd.LANES) for step in (0, pitch))
        for _, row in _rows(sums, at, pitch, count):
            load(row + column, simd.LANES).times_plus(scale, shift).store(row + column)


@generated
def standardize(
    sums: Pointer, at: Index, pitch: Index, count: Index, channels: Index, terms: Pointer, eps_at: Index
) -> None:
    """`row = (row - mean(row)) / sqrt(variance(row) + terms[eps_at])`."""
    builder, size = sums.builder, from_index(channels)
    for _, row in _rows(sums, at, pitch, count):
        total, squares = _Reduction(builder, add, 0), _Reduction(builder, add, 0)
        for column, lanes in columns(channels):
            total.include(load(row + column, lanes))
        mean = total.result() / size
        for column, lanes in columns(channels):
            centred = load(row + column, lanes) - mean.spread(lanes)
            squares.include(centred * centred)
        factor = constant(builder, 1, 1) / (squares.result() / size + load(terms + eps_at, 1)).sqrt()
        for column in _padded_columns(channels):
            centred = load(row + column, simd.LANES) - mean.spread(simd.LANES)
            (centred * factor.spread(simd.LANES)).store(row + column)


@generated
def apply_gelu(sums: Pointer, at: Index, pitch: Index, count: Index, channels: Index) -> None:
    """`row = gelu(row)`. Rows have room for whole panels and a line, which is enough for whole steps."""
    step = min(4 * simd.LANES, PANEL + LINE) // PANEL * PANEL
    for _, row in _rows(sums, at, pitch, count):
        with loop((channels + (step - 1)) // step, plain=True) as index:
            places = [row + (index * step + column) for column in range(0, step, simd.LANES)]
            for place, value in zip(places, gelu_together([load(each, simd.LANES) for each in places]), strict=True):
                value.store(place)


def _add_stored(
    sums: Pointer,
    at: Index,
    pitch: Index,
    count: Index,
    channels: Index,
    stored: Pointer,
    width: Index,
    order: Pointer,
    first: Index,
    *,
    format: int,
) -> None:
    """`rows[i] += stored[order[first + i]]`, for stored rows of `width` words."""
    builder = sums.builder
    for index, row in _rows(sums, at, pitch, count):
        source = stored + (order + (first + index)).load_index() * width
        if format == INT8:
            step, zero = (load(source + (width - SCALE_WORDS + word), 1) for word in range(SCALE_WORDS))
        for column, lanes in columns(channels):
            total, wide = load(row + column, lanes), ir.VectorType(_INT32, lanes)
            if format == FLOAT32:
                value = load(source + column, lanes)
            elif format == BFLOAT16:
                halves = (source.counting(_INT16) + column).load_as(ir.VectorType(_INT16, lanes))
                value = from_bits(builder, builder.shl(builder.zext(halves, wide), integers([16] * lanes)))
            else:
                codes = (source.counting(_CODE) + column).load_as(ir.VectorType(_CODE, lanes))
                codes = builder.sext(codes, wide) if LOWEST_CODE else builder.zext(codes, wide)
                value = total.holding(builder.sitofp(codes, total.value.type))
                value = value.times_plus(step.spread(lanes), zero.spread(lanes))
            (total + value).store(row + column)


def _store(
    sums: Pointer,
    at: Index,
    pitch: Index,
    count: Index,
    channels: Index,
    stored: Pointer,
    width: Index,
    order: Pointer,
    first: Index,
    terms: Pointer,
    floor_at: Index,
    *,
    format: int,
) -> None:
    """`stored[order[first + i]] = max(rows[i], terms[floor_at])`, and then `rows[i] = 0` for the next tile."""
    builder, floor = sums.builder, load(terms + floor_at, 1)
    if format == INT8:
        _find_steps(sums, at, pitch, count, channels, floor)
    for index, row in _rows(sums, at, pitch, count):
        target = stored + (order + (first + index)).load_index() * width
        if format != FLOAT32:  # The channels may not fill their last word.
            constant(builder, 0, 1).store(target + (width - (1 + SCALE_WORDS if format == INT8 else 1)))
        if format == INT8:
            step, lowest, inverse = (broadcast(row + (pitch - back), simd.LANES) for back in (3, 2, 1))
            step.spread(1).store(target + (width - 2))
            step.times_plus(-LOWEST_CODE, lowest).spread(1).store(target + (width - 1))
        for column, lanes in columns(channels):
            value = load(row + column, lanes).at_least(floor.spread(lanes))
            constant(builder, 0, lanes).store(row + column)
            if format == FLOAT32:
                value.store(target + column)
            elif format == BFLOAT16:
                (target.counting(_INT16) + column).store(_to_bfloat16(value))
            else:
                codes = (value - lowest.spread(lanes)).times_plus(inverse.spread(lanes), ROUNDER + LOWEST_CODE)
                (target.counting(_CODE) + column).store(builder.trunc(codes.bits(), ir.VectorType(_CODE, lanes)))


def _find_steps(sums: Pointer, at: Index, pitch: Index, count: Index, channels: Index, floor: Vector) -> None:
    """Note each row's step, its lowest value and the step's inverse in the spare floats that end the row.

    A row with a value that is not finite gets a step that is not, so that no such fault is hidden.
    """
    builder = sums.builder
    for _, row in _rows(sums, at, pitch, count):
        low = _Reduction(builder, Vector.at_most, float("inf"))
        high = _Reduction(builder, Vector.at_least, -float("inf"))
        total = _Reduction(builder, add, 0)
        for column, lanes in columns(channels):
            value = load(row + column, lanes)
            for reduction in (low, high, total):
                reduction.include(value)
        lowest, highest = low.result().at_least(floor), high.result().at_least(floor)
        span = (highest - lowest) + total.result() * 0
        (span * (1 / 255)).store(row + (pitch - 3))
        lowest.store(row + (pitch - 2))
        (constant(builder, 255, 1) / span.at_least(_LEAST_RANGE)).store(row + (pitch - 1))


def _to_bfloat16(value: Vector) -> Any:
    """Rounded to the nearest, and a tie to the even one."""
    builder, bits, lanes = value.builder, value.bits(), value.lanes
    odd = builder.and_(builder.lshr(bits, integers([16] * lanes)), integers([1] * lanes))
    rounded = builder.lshr(builder.add(builder.add(bits, odd), integers([0x7FFF] * lanes)), integers([16] * lanes))
    is_nan = builder.fcmp_unordered("uno", value.value, value.value)
    halves = builder.select(is_nan, integers([_BFLOAT16_NAN] * lanes), rounded)
    return builder.trunc(halves, ir.VectorType(_INT16, lanes))


add_float32, add_bfloat16, add_int8 = (generated(partial(_add_stored, format=f)) for f in (FLOAT32, BFLOAT16, INT8))
store_float32, store_bfloat16, store_int8 = (generated(partial(_store, format=f)) for f in (FLOAT32, BFLOAT16, INT8))
