"""Arithmetic on vectors of float32 in `@generated` functions. A number stands for itself in every lane."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from voxloom.ops.runtime import simd
from voxloom.ops.runtime.simd import Index, Pointer, call_intrinsic, loop

ROUNDER = 1.5 * 2**23
"""Adding this to a small number rounds it to an integer, and leaves that integer in the low bits of the sum."""

_FLOAT, _INT32 = ir.FloatType(), ir.IntType(32)
# Minimax fits: 2^x on [-0.5, 0.5], to 3e-6; log2 of the normal distribution's tail, so that GELU is right to 1e-6.
_EXP2 = (0.999999261, 0.693121792, 0.240247466, 0.0559180608, 0.00957009998)
_LOG2_TAIL = (-0.999999355, -1.15113666, -0.458969974, -0.0531509213, 0.00791622894, -0.00072046393, 2.76607526e-05)
_END_OF_TAIL = 8.0


@dataclass(frozen=True)
class Vector:
    """A value in generated code."""

    builder: Any
    value: Any

    @property
    def lanes(self) -> int:
        return self.value.type.count

    def __add__(self, other: "Vector | float") -> "Vector":
        return self.holding(self.builder.fadd(self.value, self._operand(other)))

    def __sub__(self, other: "Vector | float") -> "Vector":
        return self.holding(self.builder.fsub(self.value, self._operand(other)))

    def __mul__(self, other: "Vector | float") -> "Vector":
        return self.holding(self.builder.fmul(self.value, self._operand(other)))

    def __truediv__(self, other: "Vector | float") -> "Vector":
        return self.holding(self.builder.fdiv(self.value, self._operand(other)))

    def __abs__(self) -> "Vector":
        return self._intrinsic("fabs")

    def sqrt(self) -> "Vector":
        return self._intrinsic("sqrt")

    def times_plus(self, factor: "Vector | float", term: "Vector | float") -> "Vector":
        """`self * factor + term`, in one instruction where there is one."""
        return self._intrinsic("fmuladd", factor, term)

    def if_(
        self, relation: str, other: "Vector | float", then: "Vector | float", otherwise: "Vector | float"
    ) -> "Vector":
        """`then` in the lanes where a relation such as "<" holds to `other`. None holds for NaN."""
        holds = self.builder.fcmp_ordered(relation, self.value, self._operand(other))
        return self.holding(self.builder.select(holds, self._operand(then), self._operand(otherwise)))

    def at_least(self, limit: "Vector | float") -> "Vector":
        """The larger of the two. A NaN stays, and a NaN as the limit has no effect."""
        return self.if_("<", limit, limit, self)

    def at_most(self, limit: "Vector | float") -> "Vector":
        """The smaller of the two. A NaN stays, and a NaN as the limit has no effect."""
        return self.if_(">", limit, limit, self)

    def reduce(self, combine: Callable[["Vector", "Vector"], "Vector"]) -> "Vector":
        """All lanes combined into one."""
        result = self
        while half := result.lanes // 2:
            result = combine(result.pick(range(half)), result.pick(range(half, 2 * half)))
        return result

    def pick(self, lanes: Sequence[int]) -> "Vector":
        """The vector of some of these lanes."""
        return self.holding(self.builder.shuffle_vector(self.value, self.value, integers(list(lanes))))

    def spread(self, lanes: int) -> "Vector":
        """The first lane, in that many."""
        return self.pick([0] * lanes)

    def bits(self) -> Any:
        """The same bits, as LLVM's vector of int32."""
        return self.builder.bitcast(self.value, ir.VectorType(_INT32, self.lanes))

    def store(self, place: Pointer) -> None:
        place.store(self.value)

    def holding(self, value: Any) -> "Vector":
        return replace(self, value=value)

    def _operand(self, other: "Vector | float") -> Any:
        return other.value if isinstance(other, Vector) else constant(self.builder, other, self.lanes).value

    def _intrinsic(self, name: str, *others: "Vector | float") -> "Vector":
        arguments = self.value, *map(self._operand, others)
        return self.holding(call_intrinsic(self.builder, f"llvm.{name}.v{self.lanes}f32", self.value.type, *arguments))


class Variable:
    """A vector that changes from one turn of a loop to the next, in a register."""

    def __init__(self, first: Vector) -> None:
        self._builder, self._slot = first.builder, cgutils.alloca_once_value(first.builder, first.value)

    def get(self) -> Vector:
        return Vector(self._builder, self._builder.load(self._slot))

    def set(self, vector: Vector) -> None:
        self._builder.store(vector.value, self._slot)


def load(place: Pointer, lanes: int) -> Vector:
    return Vector(place.builder, place.load(lanes))


def broadcast(place: Pointer, lanes: int) -> Vector:
    return Vector(place.builder, place.broadcast(lanes))


def constant(builder: Any, number: float, lanes: int) -> Vector:
    return Vector(builder, ir.VectorType(_FLOAT, lanes)([float(number)] * lanes))


def integers(numbers: list[int]) -> Any:
    """LLVM's constant vector of int32."""
    return ir.VectorType(_INT32, len(numbers))(numbers)


def from_bits(builder: Any, bits: Any) -> Vector:
    return Vector(builder, builder.bitcast(bits, ir.VectorType(_FLOAT, bits.type.count)))


def from_index(index: Index) -> Vector:
    """An integer, as a vector of one lane."""
    nothing = constant(index.builder, 0, 1)
    number = index.builder.sitofp(index.value, _FLOAT)
    return nothing.holding(index.builder.insert_element(nothing.value, number, _INT32(0)))


def columns(count: Index) -> Iterator[tuple[Index, int]]:
    """Emit a loop over a row's whole vectors, and then one over the rest, a float at a time.

    Yields:
        Inside each loop's body: the first column, and how many to handle.
    """
    with loop(count // simd.LANES, plain=True) as vector:
        yield vector * simd.LANES, simd.LANES
    with loop(count % simd.LANES, plain=True) as rest:
        yield count // simd.LANES * simd.LANES + rest, 1


def exp2(x: Vector) -> Vector:
    """2 to the power of `x`, which must lie between -125 and 127. NaN gives NaN."""
    return exp2_together([x])[0]


def exp2_together(powers: Sequence[Vector]) -> list[Vector]:
    """`exp2` of several vectors, a step at a time. Each is a long chain of operations, which overlap best this way."""
    builder = powers[0].builder
    rounded = [x + ROUNDER for x in powers]
    fractions = [x - (whole - ROUNDER) for x, whole in zip(powers, rounded, strict=True)]
    exponents = [builder.shl(whole.bits(), integers([23] * whole.lanes)) for whole in rounded]
    mantissas = _polynomials(fractions, _EXP2)
    return [from_bits(builder, builder.add(m.bits(), e)) for m, e in zip(mantissas, exponents, strict=True)]


def gelu_together(values: Sequence[Vector]) -> list[Vector]:
    """`x * Phi(x)` of each, the form with the error function, as `max(x, 0) - |x| * Phi(-|x|)`."""
    sizes = [abs(x).at_most(_END_OF_TAIL) for x in values]
    tails = exp2_together(_polynomials(sizes, _LOG2_TAIL))
    return [x.at_least(0) - size * tail for x, size, tail in zip(values, sizes, tails, strict=True)]


def _polynomials(values: Sequence[Vector], coefficients: Sequence[float]) -> list[Vector]:
    *lower, highest = coefficients
    results = [constant(x.builder, highest, x.lanes) for x in values]
    for coefficient in reversed(lower):
        results = [result.times_plus(x, coefficient) for result, x in zip(results, values, strict=True)]
    return results
