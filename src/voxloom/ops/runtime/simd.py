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
from numba.core import cgutils
from numba.extending import intrinsic

from voxloom.ops.runtime.processor import cpu_features, int8_product, register_block

_FLOAT, _INT32, _INT64 = ir.FloatType(), ir.IntType(32), ir.IntType(64)

FEATURES = cpu_features()
LANES, BLOCK_ROWS, BLOCK_VECTORS = register_block(FEATURES)
NATIVE_BFLOAT16 = "avx512bf16" in FEATURES
INT8_PRODUCT = int8_product(FEATURES)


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
        self.builder.store(vector, self._to(vector.type), align=1)

    def load_as(self, kind: Any) -> Any:
        """What lies here, as any of LLVM's types."""
        return self.builder.load(self._to(kind), align=1)

    def counting(self, kind: Any) -> "Pointer":
        """The same address, as that of an element of another of LLVM's types."""
        return replace(self, value=self._to(kind), dtype=None)

    def _to(self, kind: Any) -> Any:
        return self.builder.bitcast(self.value, kind.as_pointer())


def multiply_add(builder: Any, left: Any, right: Any, total: Any) -> Any:
    """`left * right + total` in float32. `products` has those of narrow types."""
    return call_intrinsic(builder, f"llvm.fmuladd.v{total.type.count}f32", total.type, left, right, total)


class Accumulator:
    """A block of 32-bit sums, `rows` by `vectors * LANES`, that starts at zero and stays in registers."""

    def __init__(self, builder: Any, rows: int, vectors: int, product: Callable[..., Any] = multiply_add) -> None:
        self._builder, self._product = builder, product
        self._columns = range(0, vectors * LANES, LANES)
        zero = ir.VectorType(_FLOAT, LANES)(None)
        self._sums = [[cgutils.alloca_once_value(builder, zero) for _ in self._columns] for _ in range(rows)]

    def add_outer_product(self, left: Sequence[Pointer], right: Pointer) -> None:
        """Emit `sums[r, :] += left[r][0] * right[:]`."""
        builder = self._builder
        factors = [(right + column).load(LANES) for column in self._columns]
        for element, row_sums in zip(left, self._sums, strict=True):
            scalar = element.broadcast(LANES)
            for factor, total in zip(factors, row_sums, strict=True):
                builder.store(self._product(builder, scalar, factor, builder.load(total)), total)

    def values(self) -> list[list[Any]]:
        """The vectors of each row."""
        return [[self._builder.load(total) for total in row_sums] for row_sums in self._sums]

    def write(self, rows: Sequence[Pointer], *, add: bool) -> None:
        """Emit `rows[r][:] = sums[r, :]`, or `+=`. Every load comes before any store, so a row may be named twice."""
        places = [row + column for row in rows for column in self._columns]
        values = [value for row in self.values() for value in row]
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
def loop(count: Index, *, plain: bool = False, unroll: int = 1) -> Iterator[Index]:
    """Emit `for i in range(count)` around the code that the block emits.

    LLVM unrolls a `plain` loop just `unroll` times, and does not vectorise it. Left to itself, it makes short loops
    slower, and slow to compile.
    """
    builder = count.builder
    with cgutils.for_range(builder, count.value) as counter:
        yield Index(builder, counter.index)
        last_block = builder.block
    if plain:
        module = builder.module
        hints = [("llvm.loop.unroll.count", _INT32(unroll)), ("llvm.loop.isvectorized", _INT32(1))]
        # A loop's node must be its own first operand, and `add_metadata` shares equal nodes.
        operands = [module.add_metadata(list(hint)) for hint in hints]
        node = ir.MDValue(module, operands, name=str(len(module.metadata)))
        node.operands = (node, *operands)
        last_block.terminator.set_metadata("llvm.loop", node)


@generated
def prefetch_line(values: Pointer, offset: Index) -> None:
    """Ask for the cache line of `values[offset]`, to be read. An offset beyond the array is harmless."""
    address = values.builder.bitcast((values + offset).value, cgutils.voidptr_t)
    call_intrinsic(values.builder, "llvm.prefetch.p0", ir.VoidType(), address, _INT32(0), _INT32(2), _INT32(1))


def call_intrinsic(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    """Emit a call to one of LLVM's own functions."""
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _int64(value: Index | int) -> Any:
    return _INT64(value) if isinstance(value, int) else value.value
