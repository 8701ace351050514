"""The CPU's vector width, and a builder of explicit vector code for numba intrinsics."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, config
from numba.extending import intrinsic

_FLOAT = ir.FloatType()
_INDEX = ir.IntType(64)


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


class Vectors:
    """Emits float32 vector instructions inside an intrinsic that takes `*arguments`. Offsets count elements."""

    def __init__(self, context: Any, builder: Any, signature: Any, values: Any) -> None:
        self.builder = builder
        self.type = ir.VectorType(_FLOAT, LANES)
        self.arguments = [
            context.make_array(kind)(context, builder, value).data
            if hasattr(kind, "ndim")
            else context.cast(builder, value, kind, types.int64)
            for kind, value in zip(signature.args[0], cgutils.unpack_tuple(builder, values[0]), strict=True)
        ]
        """The intrinsic's arguments: arrays as pointers to their data, integers widened to 64 bits."""

    def index(self, value: Any) -> Any:
        return _INDEX(value) if isinstance(value, int) else value

    def at(self, pointer: Any, offset: Any) -> Any:
        return self.builder.gep(pointer, [self.index(offset)])

    def smaller(self, a: Any, b: Any) -> Any:
        return self.builder.select(self.builder.icmp_signed("<", a, b), a, b)

    def load_index(self, pointer: Any, offset: Any) -> Any:
        return self.builder.sext(self.builder.load(self.at(pointer, offset)), _INDEX)

    def load(self, pointer: Any, offset: Any = 0) -> Any:
        return self.builder.load(self._vector_at(pointer, offset), align=4)

    def store(self, value: Any, pointer: Any, offset: Any = 0) -> None:
        self.builder.store(value, self._vector_at(pointer, offset), align=4)

    def broadcast(self, pointer: Any, offset: Any = 0) -> Any:
        scalar = self.builder.load(self.builder.bitcast(self.at(pointer, offset), _FLOAT.as_pointer()))
        first = self.builder.insert_element(self.type(ir.Undefined), scalar, ir.IntType(32)(0))
        return self.builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))

    def multiply_add(self, a: Any, b: Any, c: Any) -> Any:
        kind = ir.FunctionType(self.type, [self.type] * 3)
        fused = cgutils.get_or_insert_function(self.builder.module, kind, f"llvm.fmuladd.v{LANES}f32")
        return self.builder.call(fused, [a, b, c])

    def multiply_add_twins(self, a: Any, b: Any, c: Any) -> Any:
        """Like `multiply_add`, where each lane of `a` and `b` holds two bfloat16 and both products are added."""
        builder, words = self.builder, ir.VectorType(ir.IntType(32), LANES)
        a, b = builder.bitcast(a, words), builder.bitcast(b, words)
        if NATIVE_BFLOAT16 and LANES == 16:
            kind = ir.FunctionType(self.type, [self.type, words, words])
            native = cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.avx512bf16.dpbf16ps.512")
            return builder.call(native, [c, a, b])
        # The instruction, spelled out, so that the code around it can be tested on any processor.
        high = [builder.bitcast(builder.and_(each, words([-(2**16)] * LANES)), self.type) for each in (a, b)]
        low = [builder.bitcast(builder.shl(each, words([16] * LANES)), self.type) for each in (a, b)]
        return self.multiply_add(low[0], low[1], self.multiply_add(high[0], high[1], c))

    def _vector_at(self, pointer: Any, offset: Any) -> Any:
        return self.builder.bitcast(self.at(pointer, offset), self.type.as_pointer())


@intrinsic
def prefetch(typing: Any, *arguments: Any) -> Any:
    """(floats, at): ask for the cache line of an element. An offset beyond the array is harmless."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        vectors = Vectors(context, builder, signature, values)
        address = builder.bitcast(vectors.at(*vectors.arguments), cgutils.voidptr_t)
        flag = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, flag, flag, flag])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, flag(0), flag(2), flag(1)])

    return types.void(types.StarArgTuple.from_types(arguments)), emit
