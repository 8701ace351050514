"""Grid look-ups with autograd, to any order.

Within a cell the features are a polynomial in the position, with eight coefficients that are linear in the table. So
a device needs just two kernels: `expand`, which gives the coefficients, and its adjoint `spread`.
"""

from typing import Any

import torch
from torch import Tensor

from voxloom.ops.hash_grid import cpu, cpu_head, reference
from voxloom.ops.hash_grid.checked import gpu_kernels


def expand(table: Tensor, points: Tensor, levels: Tensor, terms: int) -> Tensor:
    """(terms, N, L * F) features and their derivatives by position, at (N, 3) points in the unit cube.

    `reference.expand` has the arguments. Gradients reach the table, not the points.
    """
    if _kernels(table, terms, table.shape[1]) is None:
        return reference.expand(table, points.detach(), levels, terms)
    return _Expand.apply(table, points.detach(), levels, terms)


def encode(table: Tensor, points: Tensor, levels: Tensor) -> Tensor:
    """(N, L * F) features at (N, 3) points in the unit cube. Gradients reach both the table and the points."""
    if not (points.requires_grad and torch.is_grad_enabled()):
        return expand(table, points, levels, 1).squeeze(0)
    v, dx, dy, dz, dxy, dxz, dyz, dxyz = expand(table, points, levels, 8)
    inside = points.clamp(0, 1).to(table.dtype)
    x, y, z = (inside - inside.detach()).split(1, dim=1)
    return v + x * (dx + y * (dxy + z * dxyz) + z * dxz) + y * (dy + z * dyz) + z * dz


def head(features: Tensor, first: Tensor, last: Tensor) -> Tensor:
    """(N,) outputs for (N, F) features, of one hidden ReLU layer with weights (H, F) and (1, H), and no biases."""
    return (_Head.apply if features.is_cpu and features.dtype == torch.float32 else reference.head)(
        features, first, last
    )


def _kernels(values: Tensor, terms: int, features: int) -> Any:
    """The module with `expand` and `spread` for a tensor's device and type, or None where the reference serves."""
    if values.dtype != torch.float32:
        return None
    if values.is_cuda:
        return gpu_kernels(values.device, terms, features)
    return cpu if values.is_cpu else None


class _Expand(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, points: Tensor, levels: Tensor, terms: int) -> Tensor:
        ctx.save_for_backward(points, levels)
        ctx.rows = len(table)
        return _kernels(table, terms, table.shape[1]).expand(table, points, levels, terms)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        return _Spread.apply(gradient, *ctx.saved_tensors, ctx.rows), None, None, None


class _Head(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, first: Tensor, last: Tensor) -> Tensor:
        ctx.save_for_backward(features, first, last)
        return cpu_head.forward(features, first, last)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        features, first, last = ctx.saved_tensors
        if not torch.is_grad_enabled():
            return cpu_head.backward(features, first, last, gradient)
        # The result will be differentiated in its turn, so autograd must see how it is made.
        gated = (features @ first.T > 0) * gradient[:, None]
        sums = gated.T @ features
        return gated @ (last.T * first), last.T * sums, (first * sums).sum(dim=1)[None]


class _Spread(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gradient: Tensor, points: Tensor, levels: Tensor, rows: int) -> Tensor:
        ctx.save_for_backward(points, levels)
        ctx.terms = len(gradient)
        return _kernels(gradient, ctx.terms, gradient.shape[2] // len(levels)).spread(gradient, points, levels, rows)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        return _Expand.apply(gradient, *ctx.saved_tensors, ctx.terms), None, None, None
