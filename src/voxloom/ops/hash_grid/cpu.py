"""Fused grid look-ups on the CPU, one grid and one small block of points at a time.

A block has three passes. Finding rows and blending are plain arithmetic, which LLVM vectorises; between them, a loop
that does nothing but fetch keeps dozens of cache misses in flight, which is what a large table's speed depends on.

Lengths of tuples are known when numba compiles, so the counts of terms and of features arrive as tuples, and each
combination gets a kernel with none of the arithmetic that it does not need. A point's features stay side by side in
the scratch array, so that a corner moves as one vector.
"""

from typing import Any

import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from torch import Tensor

from voxloom.ops.runtime import kernel, parallel_for

_GRAIN = 1024
_BLOCK = 128
"""Points in a block."""
_TERMS, _CORNERS, _LINES = 3, 11, 19
"""Scratch has lines of F * _BLOCK numbers: three of places in the cell, eight of terms and eight of corners."""

_inlined = kernel(forceinline=True, _nrt=False, fastmath={"contract"})


def expand(table: Tensor, points: Tensor, levels: Tensor, terms: int) -> Tensor:
    """See `reference.expand`. The result is stored with the points last, which matrix products take as it is."""
    out = table.new_empty(terms, len(levels) * table.shape[1], len(points))
    arrays = _array(table), _unit(points), _array(levels), out.numpy()
    parallel_for(_expand, len(points), *arrays, (0,) * terms, (0,) * table.shape[1], grain=_GRAIN)
    return out.transpose(1, 2)


def spread(gradient: Tensor, points: Tensor, levels: Tensor, rows: int) -> Tensor:
    """The adjoint of `expand`: (R, F) from (terms, N, L * F). One thread owns a grid, so sums have a fixed order."""
    out = gradient.new_empty(rows, gradient.shape[2] // len(levels))
    arrays = out.numpy(), _unit(points), _array(levels), _array(gradient.transpose(1, 2))
    parallel_for(_spread, len(levels), *arrays, (0,) * len(gradient), (0,) * out.shape[1])
    return out


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().contiguous().numpy()


def _unit(points: Tensor) -> np.ndarray:
    """(3, N + a block) coordinates in the unit cube, so that the last block may run past the end."""
    padded = torch.zeros(3, len(points) + _BLOCK, dtype=torch.float32, device="cpu")
    padded[:, : len(points)] = points.detach().T
    return padded.nan_to_num_(0).clamp_(0, 1).numpy()


def _row_mover(adding: bool) -> Any:
    @intrinsic
    def move(typing: Any, source: Any, row: Any, target: Any, into: Any, features: Any) -> Any:
        """Emit `target[into, :] = source[row, :]`, or `+=`, as one vector of `len(features)` floats."""

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
            kind = ir.VectorType(ir.FloatType(), len(features))

            def address(at: int) -> Any:
                data = context.make_array(signature.args[at])(context, builder, values[at]).data
                offset = builder.mul(values[at + 1], values[at + 1].type(len(features)))
                return builder.bitcast(builder.gep(data, [offset]), kind.as_pointer())

            value, place = builder.load(address(0), align=4), address(2)
            builder.store(builder.fadd(value, builder.load(place, align=4)) if adding else value, place, align=4)

        return types.void(source, types.int64, target, types.int64, features), emit

    return move


_copy_row, _add_row = _row_mover(False), _row_mover(True)


@_inlined
def _locate(points: Any, begin: int, levels: Any, at: int, rows: Any, scratch: Any, features: Any) -> None:
    """Fill in each point's place in its cell, and the rows of its eight corners, with x running fastest."""
    cells, first, mask, width = levels[at, 0], levels[at, 1], levels[at, 2], len(features)
    for axis in range(3):
        line = points[axis, begin : begin + _BLOCK]
        lows, places = rows[(8 + axis) * _BLOCK :], scratch[axis * width * _BLOCK :]
        multiplier, last = levels[at, 3 + axis], np.float32(cells - 1)
        for n in range(_BLOCK):
            scaled = line[n] * np.float32(cells)
            low = np.int32(scaled if scaled < last else last)
            lows[n] = low * multiplier
            for f in range(width):
                places[n * width + f] = scaled - np.float32(low)
    mx, my, mz = levels[at, 3], levels[at, 4], levels[at, 5]
    for corner in range(8):
        dx, dy, dz = mx * (corner & 1), my * (corner >> 1 & 1), mz * (corner >> 2)
        for n in range(_BLOCK):
            x, y, z = rows[8 * _BLOCK + n] + dx, rows[9 * _BLOCK + n] + dy, rows[10 * _BLOCK + n] + dz
            rows[corner * _BLOCK + n] = first + ((x ^ y ^ z) & mask if mask else x + y + z)


@_inlined
def _lerp(a: float, b: float, t: float) -> Any:
    """The value at t between a and b, and the slope."""
    return a + t * (b - a), b - a


@_inlined
def _lerp_adjoint(value: float, slope: float, t: float) -> Any:
    b = t * value + slope
    return value - b, b


@_inlined
def _lerp_block(s: Any, features: Any, terms: Any) -> None:
    """From the corners in the scratch array `s` to its terms, along x, then y, then z. Slopes blend like values."""
    b = _BLOCK * len(features)
    for n in range(b):
        x, y, z, c, t = s[n], s[b + n], s[2 * b + n], _CORNERS * b + n, _TERMS * b + n
        (v00, x00), (v10, x10) = _lerp(s[c], s[c + b], x), _lerp(s[c + 2 * b], s[c + 3 * b], x)
        (v01, x01), (v11, x11) = _lerp(s[c + 4 * b], s[c + 5 * b], x), _lerp(s[c + 6 * b], s[c + 7 * b], x)
        (v0, y0), (v1, y1) = _lerp(v00, v10, y), _lerp(v01, v11, y)
        (x0, xy0), (x1, xy1) = _lerp(x00, x10, y), _lerp(x01, x11, y)
        (s[t], dz), (dx, dxz) = _lerp(v0, v1, z), _lerp(x0, x1, z)
        (dy, dyz), (dxy, dxyz) = _lerp(y0, y1, z), _lerp(xy0, xy1, z)
        if len(terms) > 1:
            s[t + b], s[t + 2 * b], s[t + 3 * b] = dx, dy, dz
        if len(terms) > 4:
            s[t + 4 * b], s[t + 5 * b], s[t + 6 * b], s[t + 7 * b] = dxy, dxz, dyz, dxyz


@_inlined
def _lerp_adjoint_block(s: Any, features: Any) -> None:
    b = _BLOCK * len(features)
    for n in range(b):
        x, y, z, c, t = s[n], s[b + n], s[2 * b + n], _CORNERS * b + n, _TERMS * b + n
        (v0, v1), (x0, x1) = _lerp_adjoint(s[t], s[t + 3 * b], z), _lerp_adjoint(s[t + b], s[t + 5 * b], z)
        (y0, y1), (xy0, xy1) = (
            _lerp_adjoint(s[t + 2 * b], s[t + 6 * b], z),
            _lerp_adjoint(s[t + 4 * b], s[t + 7 * b], z),
        )
        (v00, v10), (v01, v11) = _lerp_adjoint(v0, y0, y), _lerp_adjoint(v1, y1, y)
        (x00, x10), (x01, x11) = _lerp_adjoint(x0, xy0, y), _lerp_adjoint(x1, xy1, y)
        (s[c], s[c + b]), (s[c + 2 * b], s[c + 3 * b]) = _lerp_adjoint(v00, x00, x), _lerp_adjoint(v10, x10, x)
        (s[c + 4 * b], s[c + 5 * b]), (s[c + 6 * b], s[c + 7 * b]) = (
            _lerp_adjoint(v01, x01, x),
            _lerp_adjoint(v11, x11, x),
        )


@_inlined
def _factor(term: int, cells: int) -> Any:
    """From derivatives by the cell's side to derivatives by the cube's, which the adjoint does alike."""
    return np.float32(1 if term == 0 else cells if term < 4 else cells * cells if term < 7 else cells * cells * cells)


@kernel(fastmath={"contract"})
def _expand(start: int, stop: int, table: Any, points: Any, levels: Any, out: Any, terms: Any, features: Any) -> None:
    width = len(features)
    rows, scratch = np.empty(11 * _BLOCK, np.uint32), np.empty(_LINES * _BLOCK * width, np.float32)
    for at in range(len(levels)):
        for begin in range(start, stop, _BLOCK):
            _locate(points, begin, levels, at, rows, scratch, features)
            for j in range(8 * _BLOCK):
                _copy_row(table, rows[j], scratch, _CORNERS * _BLOCK + j, features)
            _lerp_block(scratch, features, terms)
            for term in range(len(terms)):
                line, factor = scratch[(_TERMS + term) * _BLOCK * width :], _factor(term, levels[at, 0])
                for f in range(width):
                    target = out[term, at * width + f, begin:]
                    for n in range(min(_BLOCK, stop - begin)):
                        target[n] = line[n * width + f] * factor


@kernel(fastmath={"contract"})
def _spread(
    start: int, stop: int, table: Any, points: Any, levels: Any, upstream: Any, terms: Any, features: Any
) -> None:
    flat, width, total = table.reshape(-1), len(features), upstream.shape[2]
    rows, scratch = np.empty(11 * _BLOCK, np.uint32), np.zeros(_LINES * _BLOCK * width, np.float32)
    for at in range(start, stop):
        # Clearing a grid only now leaves it in the cache.
        flat[levels[at, 1] * width : levels[at + 1, 1] * width if at + 1 < len(levels) else len(flat)] = 0
        for begin in range(0, total, _BLOCK):
            _locate(points, begin, levels, at, rows, scratch, features)
            if total - begin < _BLOCK:
                scratch[_TERMS * _BLOCK * width : _CORNERS * _BLOCK * width] = 0
            for term in range(len(terms)):
                line, factor = scratch[(_TERMS + term) * _BLOCK * width :], _factor(term, levels[at, 0])
                for f in range(width):
                    source = upstream[term, at * width + f, begin:]
                    for n in range(min(_BLOCK, total - begin)):
                        line[n * width + f] = source[n] * factor
            _lerp_adjoint_block(scratch, features)
            for j in range(8 * _BLOCK):
                _add_row(scratch, _CORNERS * _BLOCK + j, table, rows[j], features)
