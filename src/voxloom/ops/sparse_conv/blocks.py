"""The register blocks at the heart of the CPU kernels, written as explicit vector code.

numba's auto-vectoriser reaches about a sixth of their speed. A block updates a few rows of one panel (`PANEL`
adjacent columns). Where fewer rows remain it repeats the last; every load comes before any store, so the repeats
write the same values.
"""

from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from voxloom.ops.runtime.simd import BLOCK_ROWS, BLOCK_VECTORS, LANES, Vectors

PANEL = LANES * BLOCK_VECTORS
TAIL_ROWS = 4
_SPANS = range(0, PANEL, LANES)


def _accumulate(
    v: Vectors, depth: Any, operands: Callable[[Any], tuple[list[Any], Any]], out: list[Any], multiply_add: Any
) -> None:
    """Emit `out[r][:PANEL] += left[r][0] * right[:PANEL]`, with `left, right = operands(i)`, for i below `depth`."""
    b = v.builder
    # Sums start at zero and meet `out` only at the end, so the multipliers never wait for it to reach the cache.
    sums = [[cgutils.alloca_once_value(b, v.type(None)) for _ in _SPANS] for _ in out]
    with cgutils.for_range(b, depth) as loop:
        left, right = operands(loop.index)
        factors = [v.load(right, span) for span in _SPANS]
        for element, row_sums in zip(left, sums, strict=True):
            scalar = v.broadcast(element)
            for factor, total in zip(factors, row_sums, strict=True):
                b.store(multiply_add(scalar, factor, b.load(total)), total)
    results = [
        (b.fadd(b.load(total), v.load(row, span)), row, span)
        for row, row_sums in zip(out, sums, strict=True)
        for span, total in zip(_SPANS, row_sums, strict=True)
    ]
    for result in results:
        v.store(*result)


def _pair_block(rows: int) -> Any:
    @intrinsic
    def block(typing: Any, *arguments: Any) -> Any:
        """(features, channels, sources, targets, first pair, last pair, weights, at, sums, at)

        Add some pairs' input rows, times a packed weight panel, to their rows of a panel of sums. Features and weights
        are float32, or int32 that each hold the bfloat16 of two adjacent input channels.
        """

        def emit(context: Any, b: Any, signature: Any, values: Any) -> None:
            v = Vectors(context, b, signature, values)
            features, channels, sources, targets, first, last, weights, weights_at, sums, sums_at = v.arguments
            pairs = [v.smaller(b.add(first, v.index(row)), last) for row in range(rows)]
            left = [v.at(features, b.mul(v.load_index(sources, pair), channels)) for pair in pairs]
            out = [v.at(sums, b.add(sums_at, b.mul(v.load_index(targets, pair), v.index(PANEL)))) for pair in pairs]

            def operands(i: Any) -> tuple[list[Any], Any]:
                return [v.at(row, i) for row in left], v.at(weights, b.add(weights_at, b.mul(i, v.index(PANEL))))

            twins = signature.args[0][0].dtype == types.int32
            _accumulate(v, channels, operands, out, v.multiply_add_twins if twins else v.multiply_add)

        return types.void(types.StarArgTuple.from_types(arguments)), emit

    return block


def _outer_block(rows: int, whole: bool) -> Any:
    @intrinsic
    def block(typing: Any, *arguments: Any) -> Any:
        """(inputs, row starts, first channel, last channel, gradients, at, pairs, sums, at)

        Add the outer products of input rows and a packed gradient panel to some channels' sums.
        """

        def emit(context: Any, b: Any, signature: Any, values: Any) -> None:
            v = Vectors(context, b, signature, values)
            inputs, row_starts, first, last, gradients, gradients_at, pairs, sums, sums_at = v.arguments
            steps = [v.index(row) if whole else v.smaller(v.index(row), b.sub(last, first)) for row in range(rows)]
            out = [v.at(sums, b.add(sums_at, b.mul(b.add(first, step), v.index(PANEL)))) for step in steps]

            def operands(i: Any) -> tuple[list[Any], Any]:
                row = v.at(v.at(inputs, first), b.load(v.at(row_starts, i)))
                right = v.at(gradients, b.add(gradients_at, b.mul(i, v.index(PANEL))))
                return [v.at(row, step) for step in steps], right

            _accumulate(v, pairs, operands, out, v.multiply_add)

        return types.void(types.StarArgTuple.from_types(arguments)), emit

    return block


pair_block, pair_tail = _pair_block(BLOCK_ROWS), _pair_block(TAIL_ROWS)
outer_block, outer_tail = _outer_block(BLOCK_ROWS, whole=True), _outer_block(TAIL_ROWS, whole=False)


@intrinsic
def copy_row(typing: Any, *arguments: Any) -> Any:
    """(source, at, target, at, step, count): copy `count` floats into panel-wide pieces that lie a step apart."""

    def emit(context: Any, b: Any, signature: Any, values: Any) -> None:
        v = Vectors(context, b, signature, values)
        source, source_at, target, target_at, step, count = v.arguments

        def piece(index: Any) -> tuple[Any, Any]:
            origin = v.at(source, b.add(source_at, b.mul(index, v.index(PANEL))))
            return origin, v.at(target, b.add(target_at, b.mul(index, step)))

        whole = b.udiv(count, v.index(PANEL))
        with cgutils.for_range(b, whole) as loop:
            origin, destination = piece(loop.index)
            for span in _SPANS:
                v.store(v.load(origin, span), destination, span)
        origin, destination = piece(whole)
        with cgutils.for_range(b, b.urem(count, v.index(PANEL))) as loop:
            b.store(b.load(v.at(origin, loop.index)), v.at(destination, loop.index))

    return types.void(types.StarArgTuple.from_types(arguments)), emit


def _drain_row(with_residual: bool) -> Any:
    @intrinsic
    def drain(typing: Any, *arguments: Any) -> Any:
        """(sums, at, step, finish, residual, out, at, count)

        Write `max(sums * scale + shift + residual, floor)` to a row, and clear its sums, whose panels lie a step apart.
        `finish` holds `count` scales, `count` shifts and the floor. A NaN stays a NaN.
        """

        def emit(context: Any, b: Any, signature: Any, values: Any) -> None:
            v = Vectors(context, b, signature, values)
            sums, sums_at, step, finish, residual, out, out_at, count = v.arguments
            rows = finish, v.at(finish, count), v.at(residual, out_at), v.at(out, out_at)
            floor = v.at(finish, b.add(count, count))

            def write(total: Any, column: Any, lowest: Any, load: Any, store: Any) -> None:
                scale, shift, extra, target = (v.at(row, column) for row in rows)
                value = b.fadd(b.fmul(load(total), load(scale)), load(shift))
                value = b.fadd(value, load(extra)) if with_residual else value
                store(b.select(b.fcmp_ordered("<", value, lowest), lowest, value), target)
                store(value.type(None), total)

            whole, floors = b.udiv(count, v.index(PANEL)), v.broadcast(floor)
            with cgutils.for_range(b, whole) as loop:
                panel, column = v.at(sums, b.add(sums_at, b.mul(loop.index, step))), b.mul(loop.index, v.index(PANEL))
                for span in _SPANS:
                    write(v.at(panel, span), b.add(column, v.index(span)), floors, v.load, v.store)
            panel, column = v.at(sums, b.add(sums_at, b.mul(whole, step))), b.mul(whole, v.index(PANEL))
            with cgutils.for_range(b, b.urem(count, v.index(PANEL))) as loop:
                write(v.at(panel, loop.index), b.add(column, loop.index), b.load(floor), b.load, b.store)

        return types.void(types.StarArgTuple.from_types(arguments)), emit

    return drain


drain_row, drain_row_with_residual = _drain_row(False), _drain_row(True)
