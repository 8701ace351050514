"""Morton codes by spreading bits, and Hilbert codes from those by a table that takes three levels at a time."""

import functools

import numpy as np
import torch
from torch import Tensor

from voxloom.ops.runtime import kernel, parallel_for

_State = tuple[tuple[int, ...], tuple[int, ...], int]
"""Which axis stands in each place, whether it is mirrored there, and the parity of the bits so far."""
_START: _State = ((0, 1, 2), (0, 0, 0), 0)


def curve_codes(cells: Tensor, depths: Tensor, *, hilbert: bool, transposed: bool) -> Tensor:
    """See `function.curve_codes`."""
    codes = np.empty(len(cells), np.int64)
    parallel_for(_interleave, len(codes), cells.contiguous().numpy(), int(transposed), codes, grain=32768)
    if hilbert:
        parallel_for(_follow, len(codes), depths.contiguous().numpy(), *_tables(), codes, grain=32768)
    return torch.from_numpy(codes)


def _descend(state: _State, octant: int) -> tuple[_State, int]:
    """One level of the Hilbert curve: how it lies inside an octant, and that octant's place along it."""
    axes, mirrored, parity = list(state[0]), list(state[1]), state[2]
    digits = [(octant >> (2 - axis) & 1) ^ flip for axis, flip in zip(axes, mirrored, strict=True)]
    place = 0
    for index, digit in enumerate(digits):
        parity ^= digit
        place = 2 * place + parity
        if digit:
            mirrored[0] ^= 1
        else:
            axes[0], axes[index] = axes[index], axes[0]
            mirrored[0], mirrored[index] = mirrored[index], mirrored[0]
    return (tuple(axes), tuple(mirrored), parity), place


@functools.cache
def _tables() -> tuple[np.ndarray, np.ndarray]:
    """For each state and octant, `8 * next state + place`; and the same for three levels, with 512 for 8."""
    states, steps = [_START], []
    for known in states:  # The list grows until no new state is found.
        for octant in range(8):
            following, place = _descend(known, octant)
            if following not in states:
                states.append(following)
            steps.append(8 * states.index(following) + place)
    one = np.array(steps, np.int32)
    state, *octants = np.indices((len(states), 8, 8, 8)).reshape(4, -1)
    places = 0
    for digit in octants:
        state, place = np.divmod(one[8 * state + digit], 8)
        places = 8 * places + place
    return one, (512 * state + places).astype(np.int32)


@kernel
def _spread(value: int) -> int:
    """Bit b of 21 goes to bit 3b."""
    value = (value | value << 32) & 0x1F00000000FFFF
    value = (value | value << 16) & 0x1F0000FF0000FF
    value = (value | value << 8) & 0x100F00F00F00F00F
    value = (value | value << 4) & 0x10C30C30C30C30C3
    return (value | value << 2) & 0x1249249249249249


@kernel
def _interleave(start: int, stop: int, cells: np.ndarray, first: int, codes: np.ndarray) -> None:
    for row in range(start, stop):
        codes[row] = _spread(cells[row, first]) << 2 | _spread(cells[row, 1 - first]) << 1 | _spread(cells[row, 2])


@kernel
def _follow(start: int, stop: int, depths: np.ndarray, one: np.ndarray, three: np.ndarray, codes: np.ndarray) -> None:
    for row in range(start, stop):
        morton, left, state, code = codes[row], depths[row], 0, 0
        while left >= 3:
            left -= 3
            step = three[512 * state + (morton >> 3 * left & 511)]
            state, code = step >> 9, code << 9 | step & 511
        while left:
            left -= 1
            step = one[8 * state + (morton >> 3 * left & 7)]
            state, code = step >> 3, code << 3 | step & 7
        codes[row] = code
