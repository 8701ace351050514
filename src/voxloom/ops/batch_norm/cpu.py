"""Batch normalisation on the CPU: two passes over the rows in each direction.

Narrow rows make short loops, so several rows are read as one line, against per-channel terms that are repeated to
match. A fixed number of lines makes a chunk, which has its own sums: results do not depend on the thread count.
"""

from collections.abc import Callable

import numpy as np

from voxloom.ops.runtime import kernel, parallel_for

_LINE = 512
_LINES_PER_CHUNK = 64
_GRAIN = 4


def moments(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The float64 mean and biased variance of each column."""
    # Sums are taken about a rough mean, or a large offset would cancel the variance away.
    pivot = rows[:: -(-len(rows) // 32)].mean(axis=0)
    first, second = _sum_chunks(_sum_powers, [pivot], rows) / len(rows)
    return pivot + first, np.maximum(second - first**2, 0)


def forward(rows: np.ndarray, terms: list[np.ndarray], residual: np.ndarray, relu: bool, out: np.ndarray) -> None:
    """`out = (rows - mean) * scale + bias + residual`, for those three terms. `residual` may be empty."""
    _each_chunk(_forward, terms, [rows, residual, out], np.float32(0 if relu else -np.inf))


def gradient_sums(rows: np.ndarray, mean: np.ndarray, out: np.ndarray, gradient: np.ndarray, relu: bool) -> np.ndarray:
    """(2, C) column sums of the gradient that passes the ReLU, and of its product with `rows - mean`."""
    return _sum_chunks(_sum_gradients, [mean], rows, out, gradient, relu=relu)


def backward(
    rows: np.ndarray,
    terms: list[np.ndarray],
    out: np.ndarray,
    gradient: np.ndarray,
    relu: bool,
    of_rows: np.ndarray,
    of_residual: np.ndarray,
) -> None:
    """`of_rows = (passed - offset - (rows - mean) * slope) * scale`, for terms (mean, scale, offset, slope)."""
    _each_chunk(_backward, terms, [rows, out, gradient, of_rows, of_residual], relu)


def _shape(rows: np.ndarray) -> tuple[int, int]:
    """Rows in a line, and the number of chunks."""
    repeats = 1 << max(0, (_LINE // rows.shape[1]).bit_length() - 1)
    return repeats, -(-len(rows) // (repeats * _LINES_PER_CHUNK))


def _each_chunk(body: Callable[..., None], terms: list[np.ndarray], arrays: list[np.ndarray], *rest: object) -> None:
    repeats, chunks = _shape(arrays[0])
    repeated = np.tile(np.array(terms, np.float32), repeats)
    parallel_for(body, chunks, repeated, *(array.reshape(-1) for array in arrays), *rest, grain=_GRAIN)


def _sum_chunks(body: Callable[..., None], terms: list[np.ndarray], *arrays: np.ndarray, **flags: bool) -> np.ndarray:
    (repeats, chunks), channels = _shape(arrays[0]), arrays[0].shape[1]
    sums = np.zeros((chunks, 2, repeats * channels), np.float32)
    _each_chunk(body, terms, list(arrays), *flags.values(), sums)
    return sums.sum(axis=0, dtype=np.float64).reshape(2, repeats, channels).sum(axis=1)


@kernel(inline="always")
def _lines(start: int, stop: int, width: int, size: int) -> range:
    return range(start * _LINES_PER_CHUNK * width, min(stop * _LINES_PER_CHUNK * width, size), width)


@kernel
def _sum_powers(start: int, stop: int, terms: np.ndarray, rows: np.ndarray, sums: np.ndarray) -> None:
    pivot, width = terms[0], terms.shape[1]
    for chunk in range(start, stop):
        first, second = sums[chunk, 0], sums[chunk, 1]
        for at in _lines(chunk, chunk + 1, width, len(rows)):
            x = rows[at : at + width]
            for i in range(len(x)):
                centred = x[i] - pivot[i]
                first[i] += centred
                second[i] += centred * centred


@kernel
def _forward(
    start: int, stop: int, terms: np.ndarray, rows: np.ndarray, residual: np.ndarray, out: np.ndarray, floor: float
) -> None:
    mean, scale, bias, width = terms[0], terms[1], terms[2], terms.shape[1]
    nothing = np.zeros(width, np.float32)
    for at in _lines(start, stop, width, len(rows)):
        x, y = rows[at : at + width], out[at : at + width]
        extra = residual[at : at + width] if len(residual) else nothing
        for i in range(len(x)):
            value = (x[i] - mean[i]) * scale[i] + bias[i] + extra[i]
            y[i] = floor if value < floor else value


@kernel
def _sum_gradients(
    start: int,
    stop: int,
    terms: np.ndarray,
    rows: np.ndarray,
    out: np.ndarray,
    gradient: np.ndarray,
    relu: bool,
    sums: np.ndarray,
) -> None:
    mean, width = terms[0], terms.shape[1]
    ones = np.ones(width, np.float32)
    for chunk in range(start, stop):
        first, second = sums[chunk, 0], sums[chunk, 1]
        for at in _lines(chunk, chunk + 1, width, len(rows)):
            x, g, y = rows[at : at + width], gradient[at : at + width], out[at : at + width] if relu else ones
            for i in range(len(x)):
                passed = g[i]
                passed = np.float32(0) if y[i] <= 0 else passed
                first[i] += passed
                second[i] += passed * (x[i] - mean[i])


@kernel
def _backward(
    start: int,
    stop: int,
    terms: np.ndarray,
    rows: np.ndarray,
    out: np.ndarray,
    gradient: np.ndarray,
    of_rows: np.ndarray,
    of_residual: np.ndarray,
    relu: bool,
) -> None:
    mean, scale, offset, slope, width = terms[0], terms[1], terms[2], terms[3], terms.shape[1]
    ones, spare = np.ones(width, np.float32), np.empty(width, np.float32)
    for at in _lines(start, stop, width, len(rows)):
        x, g, y = rows[at : at + width], gradient[at : at + width], out[at : at + width] if relu else ones
        dx, passed = of_rows[at : at + width], of_residual[at : at + width] if len(of_residual) else spare
        for i in range(len(x)):
            value = g[i]
            passed[i] = np.float32(0) if y[i] <= 0 else value
        for i in range(len(x)):
            dx[i] = (passed[i] - offset[i] - (x[i] - mean[i]) * slope[i]) * scale[i]
