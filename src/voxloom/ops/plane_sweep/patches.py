"""Searching for small patches of one image in another, on the CPU."""

import numpy as np
import torch
from torch import Tensor

from voxloom.ops.plane_sweep.lanes import LANES, broadcast, filled, lane_numbers, load
from voxloom.ops.plane_sweep.reference import PATCH, SEARCH
from voxloom.ops.plane_sweep.sampling import locate, packed, read_limits, sample
from voxloom.ops.runtime import Index, Pointer, generated, kernel, loop, parallel_for
from voxloom.ops.runtime.vectors import Variable

_SIDE, _SHIFTS, _WINDOW = 2 * PATCH + 1, 2 * SEARCH + 1, 2 * (PATCH + SEARCH) + 1
_SCORE_VECTORS, _WINDOW_VECTORS = -(-_SHIFTS // LANES), -(-_WINDOW // LANES)
_STRIDE = (_WINDOW_VECTORS + 1) * LANES
"""Of a window's rows. The last lanes of the scores read the zeros at their ends."""


def search_patches(patches: Tensor, image: Tensor, centres: Tensor, axes: Tensor) -> Tensor:
    """See `reference.search_patches`."""
    (words,), (limits,) = packed([image])
    scores = np.empty((len(patches), _SHIFTS, _SCORE_VECTORS * LANES), np.float32)
    arrays = (each.float().contiguous().numpy() for each in (patches, centres, axes))
    parallel_for(_search, len(patches), *arrays, words, limits, scores, grain=64)
    return torch.from_numpy(scores[:, :, :_SHIFTS])


@generated
def _sample_window(
    words: Pointer,
    limits: Pointer,
    centre: Pointer,
    axes: Pointer,
    offsets: Pointer,
    fractions: Pointer,
    window: Pointer,
    rows: Index,
) -> None:
    bounds, lanes = read_limits(limits), lane_numbers(words.builder)
    counter = Variable(filled(lanes, -PATCH - SEARCH))
    with loop(rows) as y:
        down = counter.get()
        for part in range(_WINDOW_VECTORS):
            across, at = lanes + (part * LANES - PATCH - SEARCH), (y * _WINDOW_VECTORS + part) * LANES
            homogeneous = [
                broadcast(centre + i) + broadcast(axes + 2 * i) * across + broadcast(axes + 2 * i + 1) * down
                for i in range(3)
            ]
            locate(homogeneous, bounds, offsets + at, fractions + at * 2)
        counter.set(down + 1)
    with loop(rows) as y:
        for part in range(_WINDOW_VECTORS):
            at = (y * _WINDOW_VECTORS + part) * LANES
            sample(words, offsets + at, fractions + at * 2).store(window + y * _STRIDE + part * LANES)


@generated
def _score_row(patch: Pointer, window: Pointer, scores: Pointer, rows: Index) -> None:
    """Every shift along a row. Levels are taken relative to one of them, so that the squares lose no precision."""
    level = broadcast(window + PATCH * _STRIDE + PATCH + SEARCH)
    sums = [[Variable(filled(level, 0)) for _ in range(3)] for _ in range(_SCORE_VECTORS)]
    with loop(rows) as y:
        for x in range(_SIDE):
            weight = broadcast(patch + y * _SIDE + x)
            for part, (total, squares, products) in enumerate(sums):
                value = load(window + y * _STRIDE + x + part * LANES) - level
                total.set(total.get() + value)
                squares.set(squares.get() + value * value)
                products.set(products.get() + value * weight)
    for part, (total, squares, products) in enumerate(sums):
        energy = squares.get() - total.get() * total.get() * _SIDE**-2
        (products.get() / energy.at_least(1).sqrt()).store(scores + part * LANES)


@kernel(fastmath={"contract"})
def _search(
    start: int,
    stop: int,
    patches: np.ndarray,
    centres: np.ndarray,
    axes: np.ndarray,
    words: np.ndarray,
    limits: np.ndarray,
    scores: np.ndarray,
) -> None:
    samples = _WINDOW * _WINDOW_VECTORS * LANES
    offsets, fractions = np.empty(samples, np.int32), np.empty(2 * samples, np.float32)
    window = np.zeros((_WINDOW, _STRIDE), np.float32)
    for index in range(start, stop):
        _sample_window(words, limits, centres[index], axes, offsets, fractions, window, _WINDOW)
        for shift in range(_SHIFTS):
            _score_row(patches[index], window[shift], scores[index, shift], _SIDE)
