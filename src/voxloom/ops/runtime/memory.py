"""Allocating the outputs of CPU kernels."""

import ctypes
import math
import platform
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

_LARGE = 2**20
_CACHE_LINE = 64
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def empty_floats(*shape: int) -> "Tensor":
    """Like `torch.empty` in float32 on the CPU. A large tensor comes from NumPy, which asks Linux for huge pages."""
    import torch

    count = math.prod(shape)
    if count < _LARGE:
        return torch.empty(shape, dtype=torch.float32, device="cpu")
    block = np.empty(count + _CACHE_LINE // 4, np.float32)
    skip = -block.ctypes.data % _CACHE_LINE // 4
    return torch.from_numpy(block[skip : skip + count].reshape(shape))


def keep_freed_memory() -> None:
    """Ask glibc to reuse freed blocks instead of returning them. It affects the process, so no library call does it.

    A training step frees and allocates the same large tensors every time, and would fault in each page anew.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 2**25)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**30)
