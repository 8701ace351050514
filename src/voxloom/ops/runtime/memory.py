"""Allocating the outputs of CPU kernels."""

import ctypes
import math
import os
import platform
import sys
from typing import Any

import torch
from torch import Tensor

from voxloom.ops.runtime.block_pool import Pool

_LARGE = 2**20
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3

POOL = Pool()
if sys.platform == "linux":
    os.register_at_fork(after_in_child=POOL.forget)


def empty_floats(*shape: int) -> Tensor:
    """Like `torch.empty` in float32, but on Linux a large tensor reuses a freed block, or else gets huge pages."""
    if math.prod(shape) < _LARGE or sys.platform != "linux":
        return torch.empty(shape, dtype=torch.float32, device="cpu")
    return torch.from_numpy(POOL.floats(shape))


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
