"""Choosing between the two LZF decoders."""

import numpy as np

from voxloom.lazy import resolve

_WORTH_COMPILING = 2**16
_LARGEST_RATIO = 88


def decompress(packed: np.ndarray, size: int) -> np.ndarray | None:
    """The `size` bytes that a uint8 LZF stream stands for, or None if it does not give exactly that many."""
    if size > _LARGEST_RATIO * len(packed):
        return None
    out = np.empty(size, np.uint8)
    expand = resolve(f"voxloom.ops.lzf.{'cpu' if len(packed) > _WORTH_COMPILING else 'reference'}:expand")
    return out if expand(packed, out) == size else None
