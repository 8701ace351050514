"""Working memory inside kernels."""

import numpy as np

from voxloom.ops.runtime.kernel_cache import kernel

LINE = 16
"""Floats in a cache line."""


@kernel
def aligned_zeros(count: int) -> np.ndarray:
    """Float32 zeros that start on a cache line, so that no vector straddles two."""
    block = np.zeros(count + LINE, np.float32)
    skip = (64 - np.int64(block.ctypes.data) % 64) % 64 // 4
    return block[skip : skip + count]
