"""The usual head of a hash grid, one hidden ReLU layer without biases, fused on the CPU.

A block of points goes through all layers while it is in the first cache. The hidden layer is never stored: the
backward pass computes it again, which is quicker than fetching it.
"""

from typing import Any

import numpy as np
from torch import Tensor
from torch.nn.functional import pad

from voxloom.ops.runtime import Accumulator, Index, Pointer, generated, kernel, loop, parallel_for, simd

_ROWS, _COLUMNS = 4, 2 * simd.LANES
"""The tile of a product that stays in registers."""
_BLOCK = 64
"""Points in a block."""
_SHARE = 16 * _BLOCK
"""Points whose weight gradients one thread sums, so that the order of all sums is fixed."""


def forward(features: Tensor, first: Tensor, last: Tensor) -> Tensor:
    """See `reference.head`."""
    out = features.new_empty(len(features))
    arrays = _array(features.T), _array(first, _ROWS), _array(last[0]), out.numpy()
    parallel_for(_forward, len(features), *arrays, grain=_SHARE)
    return out


def backward(features: Tensor, first: Tensor, last: Tensor, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of the three inputs of `forward`, from that of its output."""
    (count, inputs), weights = features.shape, _array(first, _ROWS)
    weights_back = _array(pad((first * last.T).T, (0, -len(first) % _ROWS)), _ROWS)
    out = features.new_empty(inputs, count)
    shares = features.new_empty(-(-count // _SHARE), len(weights), inputs + -inputs % _COLUMNS)
    arrays = _array(features.T), weights, weights_back, _array(gradient), out.numpy(), shares.numpy()
    parallel_for(_backward, len(shares), *arrays)
    sums = shares.sum(dim=0)[: len(first), :inputs]
    return out.T, last.T * sums, (first * sums).sum(dim=1)[None]


def _array(tensor: Tensor, multiple: int = 1) -> np.ndarray:
    """With zeros after its rows, up to a multiple."""
    array, spare = tensor.detach().contiguous().numpy(), -len(tensor) % multiple
    return np.pad(array, [(0, spare), (0, 0)]) if spare else array


@generated
def _tile(left: Pointer, right: Pointer, out: Pointer, depth: Index, width: Index, row: Index, column: Index) -> None:
    """One tile of `out = left @ right`, where `right` is (depth, width).

    for i in range(depth):
        sums += outer(left[row : row + _ROWS, i], right[i, column : column + _COLUMNS])
    out[row : row + _ROWS, column : column + _COLUMNS] = sums
    """
    rows = [row + step for step in range(_ROWS)]
    sums = Accumulator(out.builder, _ROWS, _COLUMNS // simd.LANES)
    with loop(depth) as i:
        sums.add_outer_product([left + (at * depth + i) for at in rows], right + (i * width + column))
    sums.write([out + (at * width + column) for at in rows], add=False)


@kernel(_nrt=False)
def _multiply(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    for column in range(0, out.shape[1], _COLUMNS):
        for row in range(0, len(out), _ROWS):
            _tile(left, right, out, len(right), out.shape[1], row, column)


@kernel(_nrt=False)
def _copy(source: np.ndarray, start: int, target: np.ndarray, into: int, count: int) -> None:
    """Some columns, of the rows that both have."""
    for row in range(min(len(source), len(target))):
        given, wanted = source[row, start:], target[row, into:]
        for n in range(count):
            wanted[n] = given[n]


@kernel(fastmath={"contract"})
def _forward(start: int, stop: int, features: Any, first: Any, last: Any, out: Any) -> None:
    block, hidden = np.zeros((len(features), _BLOCK), np.float32), np.empty((len(first), _BLOCK), np.float32)
    sums, zero = np.empty(_BLOCK, np.float32), np.float32(0)
    for begin in range(start, stop, _BLOCK):
        count = min(_BLOCK, stop - begin)
        _copy(features, begin, block, 0, count)
        _multiply(first, block, hidden)
        for n in range(_BLOCK):
            sums[n] = 0
        for unit in range(len(last)):
            weight = last[unit]
            for n in range(_BLOCK):
                sums[n] += weight * (zero if hidden[unit, n] < zero else hidden[unit, n])
        for n in range(count):
            out[begin + n] = sums[n]


@kernel
def _backward(
    start: int, stop: int, features: Any, first: Any, weights_back: Any, gradient_out: Any, out: Any, shares: Any
) -> None:
    block, hidden = np.zeros((len(features), _BLOCK), np.float32), np.empty((len(first), _BLOCK), np.float32)
    transposed, product = np.zeros((_BLOCK, shares.shape[2]), np.float32), np.empty(shares.shape[1:], np.float32)
    of_block, upstream, zero = (
        np.empty((len(weights_back), _BLOCK), np.float32),
        np.empty(_BLOCK, np.float32),
        np.float32(0),
    )
    for share in range(start, stop):
        sums, more = shares[share].reshape(-1), product.reshape(-1)
        for i in range(len(sums)):
            sums[i] = 0
        for begin in range(share * _SHARE, min(len(gradient_out), (share + 1) * _SHARE), _BLOCK):
            count = min(_BLOCK, len(gradient_out) - begin)
            _copy(features, begin, block, 0, count)
            _multiply(first, block, hidden)
            for n in range(_BLOCK):
                upstream[n] = gradient_out[begin + n] if n < count else zero
                for row in range(len(block)):
                    transposed[n, row] = block[row, n]
            for unit in range(len(hidden)):
                for n in range(_BLOCK):
                    gradient = upstream[n]
                    hidden[unit, n] = gradient if hidden[unit, n] > zero else zero
            _multiply(weights_back, hidden, of_block)
            _copy(of_block, 0, out, begin, count)
            _multiply(hidden, transposed, product)
            for i in range(len(sums)):
                sums[i] += more[i]
