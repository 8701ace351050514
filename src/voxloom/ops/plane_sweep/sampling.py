"""Bilinear samples of 8-bit images, eight at a time, in two short passes that a processor can overlap."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from voxloom.ops.plane_sweep.lanes import LANES, broadcast, filled, gather_bytes, load, store_offsets, truncated
from voxloom.ops.plane_sweep.reference import MIDDLE
from voxloom.ops.runtime import Pointer, kernel
from voxloom.ops.runtime.vectors import Vector


def packed(images: Sequence[Tensor]) -> tuple[np.ndarray, np.ndarray]:
    """(S, H, W) words that each hold a pixel and its three later neighbours, and each image's (S, 3) `limits`."""
    sizes = np.array([image.shape for image in images])
    words = np.empty((len(images), *sizes.max(axis=0)), np.int32)
    for image, place in zip(images, words, strict=True):
        _pack(image.contiguous().numpy(), place)
    limits = np.c_[sizes[:, ::-1] - 1, np.full(len(images), words.shape[2])]
    return words, np.ascontiguousarray(limits, np.float32)


@kernel
def _pack(image: np.ndarray, words: np.ndarray) -> None:
    height, width = image.shape
    for y in range(height):
        upper, lower, row = image[y], image[min(y + 1, height - 1)], words[y]
        for x in range(width - 1):
            row[x] = upper[x] | upper[x + 1] << 8 | lower[x] << 16 | lower[x + 1] << 24
        row[width - 1] = upper[width - 1] | lower[width - 1] << 16


def read_limits(limits: Pointer) -> list[Vector]:
    """An image's last column, its last row, and the stride of its rows."""
    return [broadcast(limits + index) for index in range(3)]


def locate(homogeneous: Sequence[Vector], limits: Sequence[Vector], offsets: Pointer, fractions: Pointer) -> Vector:
    """Store where eight pixels lie, moved onto the image's border if beyond it. Returns 1 for those inside, else 0."""
    (x, y, z), (right, bottom, stride) = homogeneous, limits
    inverse = filled(z, 1) / z
    u, v = x * inverse, y * inverse
    # In this order, NaN becomes zero.
    column, row = filled(u, 0).at_least(u).at_most(right), filled(v, 0).at_least(v).at_most(bottom)
    left, top = truncated(column), truncated(row)
    store_offsets(offsets, top, stride, left)
    (column - left).store(fractions)
    (row - top).store(fractions + LANES)
    return u.if_("==", column, v.if_("==", row, z.if_(">", 0, 1, 0), 0), 0)


def sample(words: Pointer, offsets: Pointer, fractions: Pointer) -> Vector:
    """The grey levels, less `MIDDLE`, at the pixels that `locate` stored."""
    top_left, top_right, bottom_left, bottom_right = gather_bytes(words, offsets)
    across, down = load(fractions), load(fractions + LANES)
    upper = top_left + across * (top_right - top_left)
    lower = bottom_left + across * (bottom_right - bottom_left)
    return upper + down * (lower - upper) - MIDDLE
