"""Row blending with autograd. Gradients reach the values, not the weights."""

from typing import Any

import torch
from torch import Tensor

from voxloom.ops.blend import cpu, reference


class Blend(torch.autograd.Function):
    """`apply(values, rows, weights, count)` scatters into `count` rows, or gathers if `count` is None."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, rows: Tensor, weights: Tensor, count: int | None) -> Tensor:
        ctx.save_for_backward(rows, weights)
        ctx.adjoint_count = len(values) if count is None else None
        tuned = values.device.type == "cpu" and values.dtype == torch.float32
        implementation = cpu if tuned else reference
        if count is None:
            return implementation.gather(values, rows, weights.to(values.dtype))
        return implementation.scatter(values, rows, weights.to(values.dtype), count)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        return Blend.apply(gradient, *ctx.saved_tensors, ctx.adjoint_count), None, None, None
