"""Decompressing a whole LZF stream. It needs no torch, and loads numba only when it is called."""

import numpy as np

_LARGEST_RATIO = 88
"""The longest back-reference turns 3 bytes into 264."""


def decompress(packed: np.ndarray, size: int) -> np.ndarray | None:
    """The (size,) uint8 bytes that a uint8 LZF stream stands for, or None if it does not give exactly that many."""
    from voxloom.ops.lzf.cpu import expand

    if size > _LARGEST_RATIO * len(packed):
        return None
    out = np.empty(size, np.uint8)
    return out if expand(packed, out) == size else None
