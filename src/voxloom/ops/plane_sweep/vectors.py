"""Arithmetic on vectors of eight floats, for the `@generated` functions of this op."""

from dataclasses import dataclass, replace
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from voxloom.ops.runtime import Pointer

LANES = 8
"""On every processor. LLVM splits the vectors where registers are narrower."""
_FLOATS, _INTEGERS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(ir.IntType(32), LANES)
_FUSED = ("contract",)


@dataclass(frozen=True)
class Vector:
    """A value in generated code. Numbers stand for themselves in every lane."""

    builder: Any
    value: Any

    def __add__(self, other: "Vector | float") -> "Vector":
        return self._of(self.builder.fadd(self.value, _lanes(other), flags=_FUSED))

    def __sub__(self, other: "Vector | float") -> "Vector":
        return self._of(self.builder.fsub(self.value, _lanes(other), flags=_FUSED))

    def __mul__(self, other: "Vector | float") -> "Vector":
        return self._of(self.builder.fmul(self.value, _lanes(other), flags=_FUSED))

    def __truediv__(self, other: "Vector | float") -> "Vector":
        return self._of(self.builder.fdiv(self.value, _lanes(other)))

    def filled(self, number: float) -> "Vector":
        return self._of(_lanes(number))

    def sqrt(self) -> "Vector":
        kind = ir.FunctionType(_FLOATS, [_FLOATS])
        function = cgutils.get_or_insert_function(self.builder.module, kind, f"llvm.sqrt.v{LANES}f32")
        return self._of(self.builder.call(function, [self.value]))

    def if_(
        self, relation: str, other: "Vector | float", then: "Vector | float", otherwise: "Vector | float"
    ) -> "Vector":
        """`then` in the lanes where a relation such as "<" holds to `other`. None holds for NaN."""
        holds = self.builder.fcmp_ordered(relation, self.value, _lanes(other))
        return self._of(self.builder.select(holds, _lanes(then), _lanes(otherwise)))

    def at_most(self, limit: "Vector | float") -> "Vector":
        return self.if_("<", limit, self, limit)

    def at_least(self, limit: "Vector | float") -> "Vector":
        return self.if_(">", limit, self, limit)

    def lowest(self) -> "Vector":
        """The smallest lane, in every lane."""
        result = self
        for distance in (4, 2, 1):
            partners = _INTEGERS([lane ^ distance for lane in range(LANES)])
            result = result.at_most(self._of(self.builder.shuffle_vector(result.value, result.value, partners)))
        return result

    def truncated(self) -> "Vector":
        return self._of(self.builder.sitofp(self.builder.fptosi(self.value, _INTEGERS), _FLOATS))

    def store(self, place: Pointer) -> None:
        place.store(self.value)

    def _of(self, value: Any) -> "Vector":
        return replace(self, value=value)


class Variable:
    """A vector that changes from one turn of a loop to the next, in a register."""

    def __init__(self, first: Vector) -> None:
        self._builder, self._slot = first.builder, cgutils.alloca_once_value(first.builder, first.value)

    def get(self) -> Vector:
        return Vector(self._builder, self._builder.load(self._slot))

    def set(self, vector: Vector) -> Vector:
        self._builder.store(vector.value, self._slot)
        return vector


def load(place: Pointer) -> Vector:
    return Vector(place.builder, place.load(LANES))


def broadcast(place: Pointer) -> Vector:
    return Vector(place.builder, place.broadcast(LANES))


def lane_numbers(builder: Any) -> Vector:
    return Vector(builder, _FLOATS([float(lane) for lane in range(LANES)]))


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
    shifted = (builder.lshr(packed, _INTEGERS([bits] * LANES)) for bits in (0, 8, 16, 24))
    return [Vector(builder, builder.sitofp(builder.and_(each, _INTEGERS([255] * LANES)), _FLOATS)) for each in shifted]


def _lanes(value: Vector | float) -> Any:
    return value.value if isinstance(value, Vector) else _FLOATS([float(value)] * LANES)
