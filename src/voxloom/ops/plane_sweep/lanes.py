"""Vectors of eight floats, for the `@generated` functions of this op."""

import functools
from typing import Any

from llvmlite import ir

from voxloom.ops.runtime import Pointer, vectors
from voxloom.ops.runtime.vectors import Vector, integers

LANES = 8
"""On every processor. LLVM splits the vectors where registers are narrower."""
_FLOATS, _INTEGERS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(ir.IntType(32), LANES)

load = functools.partial(vectors.load, lanes=LANES)
broadcast = functools.partial(vectors.broadcast, lanes=LANES)


def filled(like: Vector, number: float) -> Vector:
    return vectors.constant(like.builder, number, LANES)


def lane_numbers(builder: Any) -> Vector:
    return Vector(builder, _FLOATS([float(lane) for lane in range(LANES)]))


def smallest(vector: Vector) -> Vector:
    """The smallest lane, in every lane."""
    return vector.reduce(Vector.at_most).spread(LANES)


def truncated(vector: Vector) -> Vector:
    return vector.holding(vector.builder.sitofp(vector.builder.fptosi(vector.value, _INTEGERS), _FLOATS))


def store_offsets(place: Pointer, rows: Vector, stride: Vector, columns: Vector) -> None:
    """Store `rows * stride + columns` as int32, which is exact in images of any size."""
    builder = place.builder
    row, step, column = (builder.fptosi(each.value, _INTEGERS) for each in (rows, stride, columns))
    place.store(builder.add(builder.mul(row, step), column))


def gather_bytes(words: Pointer, offsets: Pointer) -> list[Vector]:
    """The four bytes, the lowest first, of the int32 words at eight int32 offsets."""
    builder, packed = words.builder, _INTEGERS(ir.Undefined)
    for lane in range(LANES):
        word = builder.load((words + (offsets + lane).load_index()).value)
        packed = builder.insert_element(packed, word, ir.IntType(32)(lane))
    shifted = (builder.lshr(packed, integers([bits] * LANES)) for bits in (0, 8, 16, 24))
    return [Vector(builder, builder.sitofp(builder.and_(each, integers([255] * LANES)), _FLOATS)) for each in shifted]
