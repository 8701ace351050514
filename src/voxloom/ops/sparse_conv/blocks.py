"""The register blocks at the heart of the CPU kernels, written as explicit vector code.

numba's auto-vectoriser reaches about a sixth of their speed. A block updates a few rows of one panel (`PANEL`
adjacent columns). Where fewer rows remain it repeats the last; every load comes before any store, so the repeats
write the same values.
"""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from voxloom.ops.simd import BLOCK_ROWS, BLOCK_VECTORS, LANES, Vectors

PANEL = LANES * BLOCK_VECTORS
TAIL_ROWS = 4


def _accumulate(v: Vectors, left: list[Any], left_step: Any, right: Any, depth: Any, out: list[Any]) -> None:
    """Emit `out[r][:PANEL] += left[r][i * left_step] * right[i * PANEL :][:PANEL]` for each i below `depth`."""
    b = v.builder
    spans = [vector * LANES for vector in range(BLOCK_VECTORS)]
    sums = [[cgutils.alloca_once_value(b, v.load(row, span)) for span in spans] for row in out]
    with cgutils.for_range(b, depth) as loop:
        panel = v.at(right, b.mul(loop.index, v.index(PANEL)))
        factors = [v.load(panel, span) for span in spans]
        position = b.mul(loop.index, v.index(left_step))
        for row, row_sums in zip(left, sums, strict=True):
            scalar = v.broadcast(row, position)
            for factor, total in zip(factors, row_sums, strict=True):
                b.store(v.multiply_add(scalar, factor, b.load(total)), total)
    for row, row_sums in zip(out, sums, strict=True):
        for span, total in zip(spans, row_sums, strict=True):
            v.store(b.load(total), row, span)


def _pair_block(rows: int) -> Any:
    @intrinsic
    def block(typing: Any, *arguments: Any) -> Any:
        """(features, channels, sources, targets, first pair, last pair, weights, at, sums, at)

        Add some pairs' input rows, times a packed weight panel, to their rows of a panel of sums.
        """

        def emit(context: Any, b: Any, signature: Any, values: Any) -> None:
            v = Vectors(context, b, signature, values)
            features, channels, sources, targets, first, last, weights, weights_at, sums, sums_at = v.arguments
            pairs = [v.smaller(b.add(first, v.index(row)), last) for row in range(rows)]
            left = [v.at(features, b.mul(v.load_index(sources, pair), channels)) for pair in pairs]
            out = [v.at(sums, b.add(sums_at, b.mul(v.load_index(targets, pair), v.index(PANEL)))) for pair in pairs]
            _accumulate(v, left, 1, v.at(weights, weights_at), channels, out)

        return types.void(types.StarArgTuple.from_types(arguments)), emit

    return block


def _outer_block(rows: int) -> Any:
    @intrinsic
    def block(typing: Any, *arguments: Any) -> Any:
        """(inputs, row length, first channel, last channel, gradients, at, pairs, sums, at)

        Add the outer products of packed input rows and a packed gradient panel to some channels' sums.
        """

        def emit(context: Any, b: Any, signature: Any, values: Any) -> None:
            v = Vectors(context, b, signature, values)
            inputs, length, first, last, gradients, gradients_at, pairs, sums, sums_at = v.arguments
            channels = [v.smaller(b.add(first, v.index(row)), last) for row in range(rows)]
            left = [v.at(inputs, channel) for channel in channels]
            out = [v.at(sums, b.add(sums_at, b.mul(channel, v.index(PANEL)))) for channel in channels]
            _accumulate(v, left, length, v.at(gradients, gradients_at), pairs, out)

        return types.void(types.StarArgTuple.from_types(arguments)), emit

    return block


pair_block, pair_tail = _pair_block(BLOCK_ROWS), _pair_block(TAIL_ROWS)
outer_block, outer_tail = _outer_block(BLOCK_ROWS), _outer_block(TAIL_ROWS)


@intrinsic
def copy_row(typing: Any, *arguments: Any) -> Any:
    """(source, at, step, target, at, step, count)

    Copy `count` floats in panel-wide pieces, which lie a step apart on each side.
    """

    def emit(context: Any, b: Any, signature: Any, values: Any) -> None:
        v = Vectors(context, b, signature, values)
        source, source_at, source_step, target, target_at, target_step, count = v.arguments

        def piece(index: Any) -> tuple[Any, Any]:
            origin = v.at(source, b.add(source_at, b.mul(index, source_step)))
            return origin, v.at(target, b.add(target_at, b.mul(index, target_step)))

        whole = b.udiv(count, v.index(PANEL))
        with cgutils.for_range(b, whole) as loop:
            origin, destination = piece(loop.index)
            for span in range(0, PANEL, LANES):
                v.store(v.load(origin, span), destination, span)
        origin, destination = piece(whole)
        with cgutils.for_range(b, b.urem(count, v.index(PANEL))) as loop:
            b.store(b.load(v.at(origin, loop.index)), v.at(destination, loop.index))

    return types.void(types.StarArgTuple.from_types(arguments)), emit
