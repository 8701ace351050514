"""Plane sweeping on the CPU. The lanes of a vector are eight planes, so a window's sums are running sums."""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import uniform_filter
from torch import Tensor

from voxloom.ops.plane_sweep.lanes import LANES, broadcast, filled, load
from voxloom.ops.plane_sweep.reference import DOUBT, MIDDLE, NOISE, RADIUS, Planes
from voxloom.ops.plane_sweep.sampling import locate, packed, read_limits, sample
from voxloom.ops.runtime import Index, Pointer, empty_floats, generated, kernel, loop, parallel_for
from voxloom.ops.runtime.vectors import Variable

_SIDE = 2 * RADIUS + 1
_AREA = _SIDE**2
_WIDEST_STRIP = 128
"""In pixels. The last rows of a strip of every source then stay in the cache."""


def sweep(image: Tensor, sources: Sequence[Tensor], warps: Tensor, planes: Planes) -> Tensor:
    """See `reference.sweep`."""
    centred = image.numpy().astype(np.float32) - np.float32(MIDDLE)
    mean, squares = (uniform_filter(each, _SIDE)[RADIUS:-RADIUS, RADIUS:-RADIUS] for each in (centred, centred**2))
    moments = np.stack([mean, _AREA * (squares - mean * mean + NOISE)], axis=-1)
    # Rows of zeros stand above the image, for the running sums to drop.
    padded = np.pad(centred, ((_SIDE, 0), (0, 0)))
    costs = empty_floats(*mean.shape, len(planes.steps))
    strips = -(-mean.shape[1] // _WIDEST_STRIP)
    surfaces = (each.float().contiguous().numpy() for each in (planes.base, planes.gain, planes.steps))
    views = warps.float().contiguous().numpy(), *packed(sources)
    count = strips * len(planes.steps) // LANES
    parallel_for(_sweep, count, strips, padded, moments, *surfaces, *views, costs.numpy())
    return costs


@generated
def _project_row(
    base: Pointer,
    gain: Pointer,
    steps: Pointer,
    warp: Pointer,
    first_pixel: Pointer,
    limits: Pointer,
    offsets: Pointer,
    fractions: Pointer,
    seen: Pointer,
    width: Index,
) -> None:
    """Where a row's pixels land in a source on each plane, and whether that is inside it."""
    step, bounds = load(steps), read_limits(limits)
    by_column, by_depth = ([broadcast(warp + 4 * axis + term) for axis in range(3)] for term in (0, 3))
    starts = [broadcast(first_pixel + axis) for axis in range(3)]
    counter = Variable(filled(step, 0))
    with loop(width) as x:
        inverse_depth, column = broadcast(base + x) + step * broadcast(gain + x), counter.get()
        homogeneous = [starts[i] + by_column[i] * column + by_depth[i] * inverse_depth for i in range(3)]
        locate(homogeneous, bounds, offsets + x * LANES, fractions + x * 2 * LANES).store(seen + x * LANES)
        counter.set(column + 1)


@generated
def _sum_columns(
    words: Pointer,
    offsets: Pointer,
    fractions: Pointer,
    entering: Pointer,
    leaving: Pointer,
    history: Pointer,
    sums: Pointer,
    width: Index,
) -> None:
    """Move the column sums of the samples, their squares and their products with the image down by one row."""
    with loop(width) as x:
        new, old = sample(words, offsets + x * LANES, fractions + x * 2 * LANES), load(history + x * LANES)
        new.store(history + x * LANES)
        changes = new - old, new * new - old * old, new * broadcast(entering + x) - old * broadcast(leaving + x)
        for term, change in enumerate(changes):
            place = sums + (x * 3 + term) * LANES
            (load(place) + change).store(place)


@generated
def _correlate_row(sums: Pointer, moments: Pointer, seen: Pointer, tally: Pointer, width: Index) -> None:
    """Add each window's normalised cross-correlation, and whether the source sees it, to the tally."""
    windows = []
    for term in range(3):
        first, *rest = (load(sums + (x * 3 + term) * LANES) for x in range(_SIDE - 1))
        windows.append(Variable(sum(rest, first)))
    with loop(width) as x:
        whole = []
        for term, window in enumerate(windows):
            place = sums + (x * 3 + term) * LANES
            whole.append(window.get() + load(place + (_SIDE - 1) * 3 * LANES))
            window.set(whole[-1] - load(place))
        total, squares, products = whole
        mean, energy = broadcast(moments + x * 2), broadcast(moments + x * 2 + 1)
        spread = (energy * (squares - total * total * (1 / _AREA) + _AREA * NOISE)).sqrt()
        match, counts = ((products - total * mean) / spread).at_least(0), load(seen + (x + RADIUS) * LANES)
        place = tally + x * 2 * LANES
        (load(place) + counts * match).store(place)
        (load(place + LANES) + counts).store(place + LANES)


@generated
def _write_costs(tally: Pointer, costs: Pointer, stride: Index, width: Index) -> None:
    """From the tally, which is cleared for the next row."""
    with loop(width) as x:
        place = tally + x * 2 * LANES
        total, count = load(place), load(place + LANES)
        (filled(total, 1) - total / (count + DOUBT)).store(costs + x * stride)
        filled(total, 0).store(place)
        filled(total, 0).store(place + LANES)


@kernel(fastmath={"contract"})
def _sweep(
    start: int,
    stop: int,
    strips: int,
    image: np.ndarray,
    moments: np.ndarray,
    base: np.ndarray,
    gain: np.ndarray,
    steps: np.ndarray,
    warps: np.ndarray,
    words: np.ndarray,
    limits: np.ndarray,
    costs: np.ndarray,
) -> None:
    """Each piece of work is eight planes of one strip of columns, from the top down."""
    columns, planes = costs.shape[1:]
    for piece in range(start, stop):
        strip, plane = piece % strips, piece // strips * LANES
        left = columns * strip // strips
        inner = columns * (strip + 1) // strips - left
        width = inner + 2 * RADIUS
        offsets, fractions = np.empty((width, LANES), np.int32), np.empty((width, 2, LANES), np.float32)
        history = np.zeros((len(words), _SIDE, width, LANES), np.float32)
        seen = np.empty((len(words), RADIUS + 1, width, LANES), np.float32)
        sums = np.zeros((len(words), width, 3, LANES), np.float32)
        tally, first_pixel = np.zeros((inner, 2, LANES), np.float32), np.empty(3, np.float32)
        for y in range(len(base)):
            top = y - 2 * RADIUS
            for source in range(len(words)):
                warp = warps[source]
                for axis in range(3):
                    first_pixel[axis] = warp[axis, 0] * left + warp[axis, 1] * y + warp[axis, 2]
                inside, last_row = seen[source, y % (RADIUS + 1)], history[source, y % _SIDE]
                surface = base[y, left:], gain[y, left:], steps[plane:]
                _project_row(*surface, warp, first_pixel, limits[source], offsets, fractions, inside, width)
                rows = image[y + _SIDE, left:], image[y, left:]
                _sum_columns(words[source], offsets, fractions, *rows, last_row, sums[source], width)
                if top >= 0:
                    centre = seen[source, (y - RADIUS) % (RADIUS + 1)]
                    _correlate_row(sums[source], moments[top, left:], centre, tally, inner)
            if top >= 0:
                _write_costs(tally, costs[top, left, plane:], planes, inner)
