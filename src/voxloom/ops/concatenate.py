"""Joining two feature matrices along their channels, as a U-Net's skip connection does."""

from typing import Any

import torch
from torch import Tensor

from voxloom.geometry.tracing import untraced
from voxloom.ops.runtime import empty_floats
from voxloom.ops.sparse_conv import can_fuse_epilogue, concatenate_narrow, is_narrow


@untraced
def concatenate(left: Tensor, right: Tensor) -> Tensor:
    """(N, A + B) from (N, A) and (N, B): `torch.cat([left, right], dim=1)`, allocated like a kernel's output."""
    if is_narrow(left) and right.shape[:-1] == (len(left),) and can_fuse_epilogue(left, right):
        return concatenate_narrow(left, right)
    if all(part.is_cpu and part.dtype == torch.float32 for part in (left, right)):
        return _Concatenate.apply(left, right)
    return torch.cat([left, right], dim=1)


class _Concatenate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor) -> Tensor:
        ctx.widths = left.shape[1], right.shape[1]
        return torch.cat([left, right], dim=1, out=empty_floats(len(left), sum(ctx.widths)))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, ...]:
        return gradient.split(ctx.widths, dim=1)
