"""The usual head of a hash grid, one hidden ReLU layer without biases, fused on the CPU.

A block of points goes through all layers while it is in the first cache. The hidden layer is never stored: the
backward pass computes it again, which is quicker than fetching it.
"""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from torch import Tensor
from torch.nn.functional import pad

from voxloom.ops.runtime.simd import LANES, Vectors
from voxloom.ops.runtime.threads import kernel, parallel_for

_ROWS, _COLUMNS = 4, 2 * LANES
"""The tile of a product that stays in registers."""
_B = 64
"""Points in a block."""
_SHARE = 16 * _B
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
    slopes = _array(pad((first * last.T).T, (0, -len(first) % _ROWS)), _ROWS)
    out = features.new_empty(inputs, count)
    shares = features.new_empty(-(-count // _SHARE), len(weights), inputs + -inputs % _COLUMNS)
    arrays = _array(features.T), weights, slopes, _array(gradient), out.numpy(), shares.numpy()
    parallel_for(_backward, len(shares), *arrays)
    sums = shares.sum(dim=0)[: len(first), :inputs]
    return out.T, last.T * sums, (first * sums).sum(dim=1)[None]


def _array(tensor: Tensor, multiple: int = 1) -> np.ndarray:
    """With zeros after its rows, up to a multiple."""
    array, spare = tensor.detach().contiguous().numpy(), -len(tensor) % multiple
    return np.pad(array, [(0, spare), (0, 0)]) if spare else array


@intrinsic
def _tile(typing: Any, *arguments: Any) -> Any:
    """(left, right, out, depth, width, row, column): one tile of out = left @ right, where right is (depth, width)."""

    def emit(context: Any, b: Any, signature: Any, values: Any) -> None:
        v = Vectors(context, b, signature, values)
        left, right, out, depth, width, row, column = v.arguments
        rows, spans = [b.add(row, v.index(each)) for each in range(_ROWS)], range(0, _COLUMNS, LANES)
        sums = [[cgutils.alloca_once_value(b, v.type(None)) for _ in spans] for _ in rows]
        with cgutils.for_range(b, depth) as loop:
            factors = [v.load(v.at(right, b.add(b.mul(loop.index, width), column)), span) for span in spans]
            for at, totals in zip(rows, sums, strict=True):
                scalar = v.broadcast(left, b.add(b.mul(at, depth), loop.index))
                for factor, total in zip(factors, totals, strict=True):
                    b.store(v.multiply_add(scalar, factor, b.load(total)), total)
        for at, totals in zip(rows, sums, strict=True):
            for span, total in zip(spans, totals, strict=True):
                v.store(b.load(total), v.at(out, b.add(b.mul(at, width), column)), span)

    return types.void(types.StarArgTuple.from_types(arguments)), emit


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
    block, hidden = np.zeros((len(features), _B), np.float32), np.empty((len(first), _B), np.float32)
    sums, zero = np.empty(_B, np.float32), np.float32(0)
    for begin in range(start, stop, _B):
        count = min(_B, stop - begin)
        _copy(features, begin, block, 0, count)
        _multiply(first, block, hidden)
        for n in range(_B):
            sums[n] = 0
        for unit in range(len(last)):
            weight = last[unit]
            for n in range(_B):
                sums[n] += weight * (zero if hidden[unit, n] < zero else hidden[unit, n])
        for n in range(count):
            out[begin + n] = sums[n]


@kernel
def _backward(start: int, stop: int, features: Any, first: Any, slopes: Any, by: Any, out: Any, shares: Any) -> None:
    block, hidden = np.zeros((len(features), _B), np.float32), np.empty((len(first), _B), np.float32)
    turned, product = np.zeros((_B, shares.shape[2]), np.float32), np.empty(shares.shape[1:], np.float32)
    pulls, upstream, zero = np.empty((len(slopes), _B), np.float32), np.empty(_B, np.float32), np.float32(0)
    for share in range(start, stop):
        sums, more = shares[share].reshape(-1), product.reshape(-1)
        for i in range(len(sums)):
            sums[i] = 0
        for begin in range(share * _SHARE, min(len(by), (share + 1) * _SHARE), _B):
            count = min(_B, len(by) - begin)
            _copy(features, begin, block, 0, count)
            _multiply(first, block, hidden)
            for n in range(_B):
                upstream[n] = by[begin + n] if n < count else zero
                for row in range(len(block)):
                    turned[n, row] = block[row, n]
            for unit in range(len(hidden)):
                for n in range(_B):
                    gradient = upstream[n]
                    hidden[unit, n] = gradient if hidden[unit, n] > zero else zero
            _multiply(slopes, hidden, pulls)
            _copy(pulls, 0, out, begin, count)
            _multiply(hidden, turned, product)
            for i in range(len(sums)):
                sums[i] += more[i]
