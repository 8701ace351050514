"""Row blending in plain PyTorch."""

from torch import Tensor


def gather(values: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
    """`out[i] = sum_j weights[i, j] * values[rows[i, j]]`, for (M, C) values and (N, J) rows and weights."""
    out = values.new_zeros(len(rows), values.shape[1])
    for row, weight in zip(rows.T, weights.T, strict=True):
        out += values[row] * weight[:, None]
    return out


def scatter(values: Tensor, rows: Tensor, weights: Tensor, count: int) -> Tensor:
    """`out[rows[i, j]] += weights[i, j] * values[i]`, for (N, C) values, into `count` rows."""
    out = values.new_zeros(count, values.shape[1])
    for row, weight in zip(rows.T, weights.T, strict=True):
        out.index_add_(0, row, values * weight[:, None])
    return out
