"""Checking one depth map against another, on the CPU."""

import numpy as np
import torch
from torch import Tensor

from voxloom.ops.runtime import kernel, parallel_for

_ZERO, _HALF, _ONE = np.array([0, 0.5, 1], np.float32)


def count_agreement(depth: Tensor, others: list[Tensor], warps: Tensor, tolerance: float) -> tuple[Tensor, Tensor]:
    """See `reference.count_agreement`."""
    own, sums = depth.contiguous().numpy(), np.zeros((2, *depth.shape), np.float32)
    for other, warp in zip(others, warps.float().contiguous().numpy(), strict=True):
        parallel_for(_agree, len(own), own, other.contiguous().numpy(), warp, np.float32(tolerance), *sums, grain=64)
    return torch.from_numpy(sums[0]), torch.from_numpy(sums[1])


@kernel
def _project(depth: np.ndarray, y: int, warp: np.ndarray, size: np.ndarray, pixels: np.ndarray, z: np.ndarray) -> None:
    """A row's flat pixels and depths in the other view. Those out of view get pixel 0 and depth 0."""
    height, width, stride, row = np.float32(size[0]), np.float32(size[1]), size[1], np.float32(y)
    u0, v0, w0 = warp[0, 1] * row + warp[0, 2], warp[1, 1] * row + warp[1, 2], warp[2, 1] * row + warp[2, 2]
    du, dv, dw = warp[0, 0], warp[1, 0], warp[2, 0]
    tu, tv, tw = warp[0, 3], warp[1, 3], warp[2, 3]
    for x in range(len(depth)):
        column, own = np.float32(np.int32(x)), depth[x]
        w = (w0 + dw * column) * own + tw
        inverse = _ONE / w
        u, v = ((u0 + du * column) * own + tu) * inverse + _HALF, ((v0 + dv * column) * own + tv) * inverse + _HALF
        seen = (own > _ZERO) & (w > _ZERO) & (u >= _ZERO) & (u < width) & (v >= _ZERO) & (v < height)
        pixels[x] = np.int32(v if seen else _ZERO) * stride + np.int32(u if seen else _ZERO)
        z[x] = w if seen else _ZERO


@kernel
def _vote(theirs: np.ndarray, z: np.ndarray, tolerance: np.float32, votes: np.ndarray, errors: np.ndarray) -> None:
    for x in range(len(z)):
        error = theirs[x] / z[x] - _ONE
        agrees = abs(error) < tolerance
        votes[x] += _ONE if agrees else _ZERO
        errors[x] += error if agrees else _ZERO


@kernel
def _agree(
    start: int,
    stop: int,
    depth: np.ndarray,
    other: np.ndarray,
    warp: np.ndarray,
    tolerance: np.float32,
    votes: np.ndarray,
    errors: np.ndarray,
) -> None:
    width, flat, size = depth.shape[1], other.reshape(-1), np.array(other.shape, np.int32)
    pixels, z, theirs = np.empty(width, np.uint32), np.empty(width, np.float32), np.empty(width, np.float32)
    for y in range(start, stop):
        _project(depth[y], y, warp, size, pixels, z)
        for x in range(width):
            theirs[x] = flat[pixels[x]]
        _vote(theirs, z, tolerance, votes[y], errors[y])
