"""Eight float32 values as one numba value, so that a kernel can treat eight boxes or triangles like one.

Arithmetic operators work lane by lane, and a number stands for eight copies of itself. LLVM maps the vector onto
whatever registers the CPU has.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

WIDTH = 8
_VECTOR = ir.VectorType(ir.FloatType(), WIDTH)
_INT = ir.IntType(32)


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__("voxloom.Lanes")


@register_model(_Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


_LANES = _Lanes()


def _lowering(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Code generation that calls `emit(builder, *arguments)`, with every argument as a vector."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def widen(value: Any, kind: Any) -> Any:
            if kind == _LANES:
                return value
            scalar = context.cast(builder, value, kind, types.float32)
            first = builder.insert_element(_VECTOR(ir.Undefined), scalar, _INT(0))
            return builder.shuffle_vector(first, first, ir.VectorType(_INT, WIDTH)(None))

        return emit(builder, *map(widen, values, signature.args))

    return generate


def _define(function: Any, instruction: str) -> None:
    def typer(a: Any, b: Any) -> Any:
        return _LANES if _LANES in (a, b) else None

    type_callable(function)(lambda context: typer)
    generate = _lowering(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=("contract",)))
    for kinds in [(_Lanes, _Lanes), (_Lanes, types.Number), (types.Number, _Lanes)]:
        lower_builtin(function, *kinds)(generate)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")


def _call(builder: Any, name: str, value: Any) -> Any:
    kind = ir.FunctionType(_VECTOR, [_VECTOR])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{WIDTH}f32"), [value])


def _choose(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)


def _fold(builder: Any, value: Any, combine: Callable[[Any, Any], Any]) -> Any:
    for step in (4, 2, 1):
        partners = ir.VectorType(_INT, WIDTH)([_INT(index ^ step) for index in range(WIDTH)])
        value = combine(value, builder.shuffle_vector(value, value, partners))
    return builder.extract_element(value, _INT(0))


@intrinsic
def load(typing: Any, blocks: Any, block: Any, row: Any) -> Any:
    """`blocks[block, row]` of a contiguous (B, R, 8) float32 array."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = signature.args[0]
        array = context.make_array(kind)(context, builder, values[0])
        place = [*values[1:], context.get_constant(types.intp, 0)]
        pointer = cgutils.get_item_pointer(context, builder, kind, array, place)
        return builder.load(builder.bitcast(pointer, _VECTOR.as_pointer()), align=4)

    return _LANES(blocks, types.intp, types.intp), generate


@intrinsic
def lane(typing: Any, values: Any, index: Any) -> Any:
    """`values[index]`, as a float32."""
    return types.float32(values, types.intp), lambda context, builder, _, given: builder.extract_element(*given)


@intrinsic
def splat(typing: Any, value: Any) -> Any:
    """A number in every lane."""
    return _LANES(value), _lowering(lambda builder, value: value)


@intrinsic
def sqrt(typing: Any, a: Any) -> Any:
    return _LANES(a), _lowering(lambda builder, a: _call(builder, "sqrt", a))


@intrinsic
def absolute(typing: Any, a: Any) -> Any:
    return _LANES(a), _lowering(lambda builder, a: _call(builder, "fabs", a))


@intrinsic
def minimum(typing: Any, a: Any, b: Any) -> Any:
    return _LANES(a, b), _lowering(lambda builder, a, b: _choose(builder, a, b, a, b))


@intrinsic
def maximum(typing: Any, a: Any, b: Any) -> Any:
    return _LANES(a, b), _lowering(lambda builder, a, b: _choose(builder, b, a, a, b))


@intrinsic
def if_less(typing: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`then if a < b else otherwise`, lane by lane."""
    return _LANES(a, b, then, otherwise), _lowering(_choose)


@intrinsic
def less_bits(typing: Any, a: Any, b: Any) -> Any:
    """An integer whose bit i says whether a < b in lane i."""

    def emit(builder: Any, a: Any, b: Any) -> Any:
        return builder.zext(builder.bitcast(builder.fcmp_ordered("<", a, b), ir.IntType(WIDTH)), ir.IntType(64))

    return types.int64(a, b), _lowering(emit)


@intrinsic
def lowest_bit(typing: Any, bits: Any) -> Any:
    """The position of the lowest set bit of an integer that has one."""
    return types.int64(types.int64), lambda context, builder, _, given: builder.cttz(given[0], cgutils.true_bit)


@intrinsic
def total(typing: Any, a: Any) -> Any:
    """The sum of the lanes."""
    return types.float32(a), _lowering(lambda builder, a: _fold(builder, a, builder.fadd))


@intrinsic
def least(typing: Any, a: Any) -> Any:
    """The smallest lane."""
    return types.float32(a), _lowering(lambda builder, a: _fold(builder, a, lambda x, y: _choose(builder, x, y, x, y)))
