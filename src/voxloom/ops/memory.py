"""Allocating the outputs of CPU kernels."""

import ctypes
import math
import platform
from typing import Any

import numpy as np
import torch
from torch import Tensor

_LARGE = 2**20
_CACHE_LINE = 64
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def empty_floats(*shape: int) -> Tensor:
    """Like `torch.empty` in float32, but large tensors come from NumPy.

    NumPy asks Linux for huge pages and torch does not. Touching a fresh output one small page at a time costs a
    narrow convolution about a fifth of its time, and threads queue for those page faults.
    """
    count = math.prod(shape)
    if count < _LARGE:
        return torch.empty(shape, dtype=torch.float32, device="cpu")
    block = np.empty(count + _CACHE_LINE // 4, np.float32)
    skip = -block.ctypes.data % _CACHE_LINE // 4
    return torch.from_numpy(block[skip : skip + count].reshape(shape))


def side_by_side(left: Tensor, right: Tensor) -> Tensor:
    """`torch.cat([left, right], dim=1)`, allocated like a kernel's output."""
    if all(each.is_cpu and each.dtype == torch.float32 for each in (left, right)):
        return _SideBySide.apply(left, right)
    return torch.cat([left, right], dim=1)


class _SideBySide(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor) -> Tensor:
        ctx.widths = left.shape[1], right.shape[1]
        return torch.cat([left, right], dim=1, out=empty_floats(len(left), sum(ctx.widths)))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, ...]:
        return gradient.split(ctx.widths, dim=1)


def keep_freed_memory() -> None:
    """Ask glibc to reuse freed blocks instead of returning them. It affects the process, so only commands call it.

    A training step frees and allocates the same large tensors every time, and would fault in each page anew.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 2**25)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**30)
