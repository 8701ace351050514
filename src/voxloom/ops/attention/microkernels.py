"""The innermost loops of attention on the CPU, generated as explicit vector code.

The lanes of a vector are queries, `QUERIES` of them in a panel. So no sum or maximum crosses lanes, and a head of any
width needs no padding. Scores are in powers of two. `simd` explains the notation.
"""

from functools import partial

from voxloom.ops.runtime import Accumulator, Index, Pointer, generated, loop, simd
from voxloom.ops.runtime.vectors import Variable, Vector, columns, constant, exp2, exp2_together, load

VECTORS = 4 if simd.LANES == 16 else simd.BLOCK_VECTORS
QUERIES = VECTORS * simd.LANES
ROWS, TAIL_ROWS = 6, 4
"""Keys, or channels of the output, in a block of registers: 18 channels are 6 + 6 + 6, and 16 are 6 + 6 + 4."""
HIGHEST, TOTAL, DECAY = range(3)
"""The rows of `state`: each query's highest score so far, its sum of weights, and what earlier sums must shrink by."""

_LOWEST_POWER = -64.0
"""Smaller weights count as this, which keeps their products from becoming denormal, and slow."""
_COLUMNS = range(0, QUERIES, simd.LANES)


def _score(
    queries: Pointer,
    keys: Pointer,
    first: Index,
    count: Index,
    width: Index,
    pitch: Index,
    scores: Pointer,
    state: Pointer,
    *,
    bounded: bool,
) -> None:
    """Score some keys, in whole blocks. `keys` is (width, pitch).

        scores[:count, :] = keys[:, first : first + count].T @ queries[:, :]

    Scores that are `bounded` cannot overflow, so they become weights at once, and are added to `state[TOTAL]`.
    """
    builder = scores.builder
    with loop((count + (ROWS - 1)) // ROWS, plain=True) as step:
        block, block_keys = Accumulator(builder, ROWS, VECTORS), keys + (first + step * ROWS)
        with loop(width, plain=True, unroll=2) as channel:
            channel_keys = block_keys + channel * pitch
            block.add_outer_product([channel_keys + row for row in range(ROWS)], queries + channel * QUERIES)
        places = [scores + (step * ROWS + row) * QUERIES for row in range(ROWS)]
        if bounded:
            _write_weights(block, places, state + TOTAL * QUERIES)
        else:
            block.write(places, add=False)


def _write_weights(block: Accumulator, places: list[Pointer], totals: Pointer) -> None:
    for column, scores in zip(_COLUMNS, zip(*block.values(), strict=True), strict=True):
        weights = exp2_together([Vector(totals.builder, score) for score in scores])
        for place, weight in zip(places, weights, strict=True):
            weight.store(place + column)
        (load(totals + column, simd.LANES) + sum(weights[1:], weights[0])).store(totals + column)


@generated
def weigh(scores: Pointer, count: Index, state: Pointer) -> None:
    """Turn scores into weights, as a step of the online softmax.

    highest = max(state[HIGHEST], scores.max(axis=0))
    scores = 2 ** (scores - highest)
    state[DECAY] = 2 ** (state[HIGHEST] - highest)
    state[TOTAL] = state[TOTAL] * state[DECAY] + scores.sum(axis=0)
    state[HIGHEST] = highest
    """
    lanes = simd.LANES
    before = [load(state + (HIGHEST * QUERIES + column), lanes) for column in _COLUMNS]
    highest = [Variable(each) for each in before]
    with loop(count, plain=True, unroll=4) as key:
        for column, most in zip(_COLUMNS, highest, strict=True):
            most.set(most.get().at_least(load(scores + (key * QUERIES + column), lanes)))
    totals = [Variable(constant(scores.builder, 0, lanes)) for _ in _COLUMNS]
    with loop(count, plain=True, unroll=2) as key:
        for column, most, total in zip(_COLUMNS, highest, totals, strict=True):
            place = scores + (key * QUERIES + column)
            weight = _power(load(place, lanes) - most.get())
            weight.store(place)
            total.set(total.get() + weight)
    for column, earlier, most, total in zip(_COLUMNS, before, highest, totals, strict=True):
        decay, place = _power(earlier - most.get()), state + (TOTAL * QUERIES + column)
        decay.store(state + (DECAY * QUERIES + column))
        load(place, lanes).times_plus(decay, total.get()).store(place)
        most.get().store(state + (HIGHEST * QUERIES + column))


def _power(exponent: Vector) -> Vector:
    return exp2(exponent.at_least(_LOWEST_POWER))


def _mix(
    weights: Pointer,
    count: Index,
    values: Pointer,
    first: Index,
    width: Index,
    channel: Index,
    state: Pointer,
    sums: Pointer,
    *,
    rows: int,
) -> None:
    """Add the weighted values of some keys to a few channels of the output. Both have room beyond the last channel.

    for c in range(channel, channel + rows):
        sums[c, :] = sums[c, :] * state[DECAY] + values[first : first + count, c] @ weights[:count, :]
    """
    builder, lanes = sums.builder, simd.LANES
    block = Accumulator(builder, rows, VECTORS)
    with loop(count, plain=True, unroll=4) as key:
        value = values + ((first + key) * width + channel)
        block.add_outer_product([value + row for row in range(rows)], weights + key * QUERIES)
    for row, totals in enumerate(block.values()):
        for column, total in zip(_COLUMNS, totals, strict=True):
            place, decay = sums + ((channel + row) * QUERIES + column), load(state + (DECAY * QUERIES + column), lanes)
            load(place, lanes).times_plus(decay, Vector(builder, total)).store(place)


@generated
def copy_floats(source: Pointer, target: Pointer, count: Index) -> None:
    """`target[:count] = source[:count]`, for a count too small to repay numba's own loop."""
    for column, lanes in columns(count):
        load(source + column, lanes).store(target + column)


score = generated(partial(_score, bounded=False))
score_and_weigh = generated(partial(_score, bounded=True))
mix = generated(partial(_mix, rows=ROWS))
mix_tail = generated(partial(_mix, rows=TAIL_ROWS))
