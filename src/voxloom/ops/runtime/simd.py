"""The CPU's vector width, and a small language for explicit vector code inside numba kernels.

A function marked `@generated` runs once, while the kernel that calls it compiles. Its arguments stand for values that
exist only at run time, and using them emits LLVM instructions. So a Python `for` is unrolled, and `with loop(n)` is a
loop in the machine code:

    @generated
    def copy_vectors(source: Pointer, target: Pointer, count: Index) -> None:
        with loop(count) as i:
            (target + i * LANES).store((source + i * LANES).load(LANES))
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, config
from numba.extending import intrinsic

_FLOAT, _INT32, _INT64 = ir.FloatType(), ir.IntType(32), ir.IntType(64)


def cpu_features() -> frozenset[str]:
    """The features that numba compiles for: the host's, unless NUMBA_CPU_FEATURES overrides them."""
    listed = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
    return frozenset(name[1:] for name in listed.split(",") if name.startswith("+"))


def register_block(features: frozenset[str]) -> tuple[int, int, int]:
    """Floats in a vector, then the rows and vectors of the largest accumulator block that stays in registers."""
    if "avx512f" in features:
        return 16, 8, 2
    if "avx" in features:
        return 8, 6, 2
    if "neon" in features:
        return 4, 6, 4
    return 4, 6, 2


LANES, BLOCK_ROWS, BLOCK_VECTORS = register_block(cpu_features())
NATIVE_BFLOAT16 = "avx512bf16" in cpu_features()


@dataclass(frozen=True)
class Index:
    """A non-negative count or a signed offset in generated code, as int64."""

    builder: Any
    value: Any

    def __add__(self, other: "Index | int") -> "Index":
        return replace(self, value=self.builder.add(self.value, _int64(other)))

    def __sub__(self, other: "Index | int") -> "Index":
        return replace(self, value=self.builder.sub(self.value, _int64(other)))

    def __mul__(self, other: "Index | int") -> "Index":
        return replace(self, value=self.builder.mul(self.value, _int64(other)))

    def __floordiv__(self, other: int) -> "Index":
        return replace(self, value=self.builder.udiv(self.value, _int64(other)))

    def __mod__(self, other: int) -> "Index":
        return replace(self, value=self.builder.urem(self.value, _int64(other)))

    def at_most(self, limit: "Index | int") -> "Index":
        below = self.builder.icmp_signed("<", self.value, _int64(limit))
        return replace(self, value=self.builder.select(below, self.value, _int64(limit)))


@dataclass(frozen=True)
class Pointer:
    """The address of an array's element in generated code. Adding to it counts elements, as in C."""

    builder: Any
    value: Any
    dtype: Any

    def __add__(self, offset: Index | int) -> "Pointer":
        return replace(self, value=self.builder.gep(self.value, [_int64(offset)]))

    def load_index(self) -> Index:
        return Index(self.builder, self.builder.sext(self.builder.load(self.value), _INT64))

    def load(self, lanes: int) -> Any:
        """The next `lanes` 32-bit elements, as a float32 vector."""
        return self.builder.load(self._to(ir.VectorType(_FLOAT, lanes)), align=4)

    def broadcast(self, lanes: int) -> Any:
        """One 32-bit element, in every lane of a float32 vector."""
        undefined = ir.VectorType(_FLOAT, lanes)(ir.Undefined)
        first = self.builder.insert_element(undefined, self.builder.load(self._to(_FLOAT)), _INT32(0))
        return self.builder.shuffle_vector(first, first, ir.VectorType(_INT32, lanes)(None))

    def store(self, vector: Any) -> None:
        self.builder.store(vector, self._to(vector.type), align=4)

    def _to(self, kind: Any) -> Any:
        return self.builder.bitcast(self.value, kind.as_pointer())


class Accumulator:
    """A block of float32 sums, `rows` by `vectors * LANES`, that starts at zero and stays in registers."""

    def __init__(self, builder: Any, rows: int, vectors: int) -> None:
        self._builder = builder
        self._columns = range(0, vectors * LANES, LANES)
        self._sums = [[cgutils.alloca_once_value(builder, _vector()(None)) for _ in self._columns] for _ in range(rows)]

    def add_outer_product(self, left: Sequence[Pointer], right: Pointer) -> None:
        """Emit `sums[r, :] += left[r][0] * right[:]`. In int32 arrays, each element is a pair of bfloat16."""
        builder = self._builder
        multiply_add = _multiply_add_pairs if right.dtype == types.int32 else _multiply_add
        factors = [(right + column).load(LANES) for column in self._columns]
        for element, row_sums in zip(left, self._sums, strict=True):
            scalar = element.broadcast(LANES)
            for factor, total in zip(factors, row_sums, strict=True):
                builder.store(multiply_add(builder, scalar, factor, builder.load(total)), total)

    def write(self, rows: Sequence[Pointer], *, add: bool) -> None:
        """Emit `rows[r][:] = sums[r, :]`, or `+=`. Every load comes before any store, so a row may be named twice."""
        places = [row + column for row in rows for column in self._columns]
        values = [self._builder.load(total) for row_sums in self._sums for total in row_sums]
        if add:
            values = [self._builder.fadd(value, place.load(LANES)) for value, place in zip(values, places, strict=True)]
        for value, place in zip(values, places, strict=True):
            place.store(value)


def generated(emit: Callable[..., None]) -> Any:
    """Make a function of `Pointer`s and `Index`es callable from a kernel, which passes it arrays and integers."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        arguments: list[Pointer | Index] = []
        for kind, value in zip(signature.args[0], cgutils.unpack_tuple(builder, values[0]), strict=True):
            if isinstance(kind, types.Array):
                arguments.append(Pointer(builder, context.make_array(kind)(context, builder, value).data, kind.dtype))
            else:
                arguments.append(Index(builder, context.cast(builder, value, kind, types.int64)))
        emit(*arguments)

    @intrinsic
    def call(typing: Any, *arguments: Any) -> Any:
        return types.void(types.StarArgTuple.from_types(arguments)), lower

    return call


@contextlib.contextmanager
def loop(count: Index) -> Iterator[Index]:
    """Emit `for i in range(count)` around the code that the block emits."""
    with cgutils.for_range(count.builder, count.value) as counter:
        yield Index(count.builder, counter.index)


@generated
def prefetch_line(values: Pointer, offset: Index) -> None:
    """Ask for the cache line of `values[offset]`, to be read. An offset beyond the array is harmless."""
    address = values.builder.bitcast((values + offset).value, cgutils.voidptr_t)
    _call(values.builder, "llvm.prefetch.p0", ir.VoidType(), address, _INT32(0), _INT32(2), _INT32(1))


def _vector() -> Any:
    return ir.VectorType(_FLOAT, LANES)


def _int64(value: Index | int) -> Any:
    return _INT64(value) if isinstance(value, int) else value.value


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return _call(builder, f"llvm.fmuladd.v{LANES}f32", _vector(), a, b, c)


def _multiply_add_pairs(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """Like `_multiply_add`, where each lane of `a` and `b` holds two bfloat16 and both products are added."""
    words = ir.VectorType(_INT32, LANES)
    pairs = [builder.bitcast(vector, words) for vector in (a, b)]
    if NATIVE_BFLOAT16 and LANES == 16:
        return _call(builder, "llvm.x86.avx512bf16.dpbf16ps.512", _vector(), c, *pairs)
    # The instruction, spelled out, so that the code around it can be tested on any processor.
    a_high, b_high = (builder.bitcast(builder.and_(pair, words([-(2**16)] * LANES)), _vector()) for pair in pairs)
    a_low, b_low = (builder.bitcast(builder.shl(pair, words([16] * LANES)), _vector()) for pair in pairs)
    return _multiply_add(builder, a_low, b_low, _multiply_add(builder, a_high, b_high, c))
