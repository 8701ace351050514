"""Semi-global matching on the CPU, with a pixel's planes in the lanes of its vectors."""

import numpy as np
import torch
from torch import Tensor

from voxloom.ops.plane_sweep.lanes import LANES, broadcast, filled, lane_numbers, load, smallest
from voxloom.ops.runtime import Index, Pointer, empty_floats, generated, kernel, loop, parallel_for
from voxloom.ops.runtime.vectors import Variable

_FAR = 2.0**60


def smooth(costs: Tensor, step: float, jump: float) -> Tensor:
    """See `reference.smooth`."""
    totals = empty_floats(*costs.shape)
    arrays = costs.contiguous().numpy(), np.array([step, jump], np.float32), totals.numpy()
    parallel_for(_along_rows, costs.shape[0], *arrays, grain=8)
    parallel_for(_along_columns, costs.shape[1], *arrays, grain=32)
    return totals


def cheapest(totals: Tensor, costs: Tensor) -> tuple[Tensor, Tensor]:
    """See `reference.cheapest`."""
    found = np.empty((2, *totals.shape[:2]), np.float32)
    parallel_for(_cheapest, len(totals), totals.contiguous().numpy(), costs.contiguous().numpy(), found, grain=8)
    return torch.from_numpy(found[0]), torch.from_numpy(found[1])


@kernel
def _new_paths(count: int, planes: int) -> np.ndarray:
    """Each is a wall, the costs of its planes, another wall, and then a vector of its lowest cost."""
    paths = np.zeros((count, planes + 3 * LANES), np.float32)
    paths[:, LANES - 1], paths[:, LANES + planes] = _FAR, _FAR
    return paths


@generated
def _extend(
    costs: Pointer,
    penalties: Pointer,
    totals: Pointer,
    paths: Pointer,
    planes: Index,
    pixel: Index,
    before: Index,
    after: Index,
) -> None:
    """Continue the path numbered `before` through a pixel as that numbered `after`, and add it to the totals."""
    previous, current = (paths + (planes + 3 * LANES) * number + LANES for number in (before, after))
    step, jump, floor = broadcast(penalties), broadcast(penalties + 1), load(previous + planes + LANES)
    lowest = Variable(filled(step, _FAR))
    with loop(planes // LANES) as group:
        plane = group * LANES
        moved = load(previous + (plane - 1)).at_most(load(previous + plane + 1)) + step
        at = pixel * planes + plane
        path = load(costs + at) + (load(previous + plane).at_most(moved) - floor).at_most(jump)
        path.store(current + plane)
        (load(totals + at) + path).store(totals + at)
        lowest.set(lowest.get().at_most(path))
    smallest(lowest.get()).store(current + planes + LANES)


@kernel
def _along_rows(start: int, stop: int, costs: np.ndarray, penalties: np.ndarray, totals: np.ndarray) -> None:
    """Both ways at once, so that neither waits for its own last pixel."""
    width, planes = costs.shape[1:]
    for y in range(start, stop):
        totals[y].reshape(-1)[:] = 0
        paths = _new_paths(4, planes)
        for x in range(width):
            odd = x & 1
            _extend(costs, penalties, totals, paths, planes, y * width + x, odd, 1 - odd)
            _extend(costs, penalties, totals, paths, planes, y * width + width - 1 - x, 2 + odd, 3 - odd)


@kernel
def _along_columns(start: int, stop: int, costs: np.ndarray, penalties: np.ndarray, totals: np.ndarray) -> None:
    height, width, planes = costs.shape
    for upwards in range(2):
        paths = _new_paths(2 * (stop - start), planes)
        for turn in range(height):
            y, odd = height - 1 - turn if upwards else turn, turn & 1
            for x in range(stop - start):
                _extend(costs, penalties, totals, paths, planes, y * width + start + x, 2 * x + odd, 2 * x + 1 - odd)


@generated
def _find_lowest(totals: Pointer, pixel: Index, planes: Index, found: Pointer) -> None:
    """Store the number of a pixel's first plane with the lowest total."""
    numbers = Variable(lane_numbers(totals.builder))
    lowest, best = Variable(filled(numbers.get(), _FAR)), Variable(numbers.get())
    with loop(planes // LANES) as group:
        total = load(totals + pixel * planes + group * LANES)
        best.set(total.if_("<", lowest.get(), numbers.get(), best.get()))
        lowest.set(total.at_most(lowest.get()))
        numbers.set(numbers.get() + LANES)
    smallest(lowest.get().if_("==", smallest(lowest.get()), best.get(), _FAR)).store(found)


@kernel
def _cheapest(start: int, stop: int, totals: np.ndarray, costs: np.ndarray, found: np.ndarray) -> None:
    width, planes = totals.shape[1:]
    number = np.empty(LANES, np.float32)
    for y in range(start, stop):
        for x in range(width):
            _find_lowest(totals, y * width + x, planes, number)
            plane = int(number[0])
            found[0, y, x] = found[1, y, x] = 0
            if 0 < plane < planes - 1:
                before, at, after = totals[y, x, plane - 1], totals[y, x, plane], totals[y, x, plane + 1]
                found[0, y, x] = plane + (before - after) / max(2 * (before + after - 2 * at), 1e-6)
                found[1, y, x] = 1 - costs[y, x, plane]
