"""Row blending on the CPU, with one owner and a fixed order for every sum."""

import numpy as np
import torch
from torch import Tensor

from voxloom.ops.runtime import kernel, parallel_for

_GRAIN = 1024


def gather(values: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
    """See `reference.gather`."""
    out = values.new_zeros(len(rows), values.shape[1])
    parallel_for(_gather, len(rows), *_arrays(values, rows, weights), out.numpy(), grain=_GRAIN)
    return out


def scatter(values: Tensor, rows: Tensor, weights: Tensor, count: int) -> Tensor:
    """See `reference.scatter`. Each thread reads every index and keeps those of its own output rows."""
    out = values.new_zeros(count, values.shape[1])
    grain = max(1, count // torch.get_num_threads())
    parallel_for(_scatter, count, *_arrays(values, rows, weights), out.numpy(), grain=grain)
    return out


def _arrays(*tensors: Tensor) -> list[np.ndarray]:
    return [tensor.detach().contiguous().numpy() for tensor in tensors]


@kernel
def _gather(start: int, stop: int, values: np.ndarray, rows: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    for i in range(start, stop):
        for j in range(rows.shape[1]):
            weight = weights[i, j]
            if weight != 0:
                source, target = values[rows[i, j]], out[i]
                for channel in range(len(target)):
                    target[channel] += weight * source[channel]


@kernel
def _scatter(start: int, stop: int, values: np.ndarray, rows: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(rows)):
        for j in range(rows.shape[1]):
            weight = weights[i, j]
            if weight != 0 and start <= rows[i, j] < stop:
                source, target = values[i], out[rows[i, j]]
                for channel in range(len(target)):
                    target[channel] += weight * source[channel]
