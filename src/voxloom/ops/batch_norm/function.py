"""Fused batch normalisation with autograd, for float32 rows on the CPU."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from voxloom.ops.batch_norm import cpu, reference
from voxloom.ops.runtime import empty_floats


class Normalize(torch.autograd.Function):
    """`apply` takes the arguments of `reference.normalize`, and also returns the mean and the unbiased variance."""

    @staticmethod
    def forward(
        ctx: Any, rows: Tensor, weight: Tensor, bias: Tensor, residual: Tensor | None, eps: float, relu: bool
    ) -> tuple[Tensor, Tensor, Tensor]:
        values, out = _array(rows), empty_floats(*rows.shape)
        with np.errstate(all="ignore"):  # As in torch, values that are not finite pass through in silence.
            mean, variance = cpu.moments(values)
            ctx.mean, ctx.inverse_std = mean, (variance + eps) ** -0.5
            scale = ctx.inverse_std * _array(weight)
            cpu.forward(values, [mean, scale, _array(bias)], _array(residual), relu, out.numpy())
        ctx.save_for_backward(rows, weight, bias, out if relu else None)
        ctx.eps, ctx.relu, ctx.has_residual = eps, relu, residual is not None
        statistics = torch.from_numpy(mean).float(), torch.from_numpy(variance * len(rows) / (len(rows) - 1)).float()
        ctx.mark_non_differentiable(*statistics)
        return out, *statistics

    @staticmethod
    def backward(ctx: Any, gradient: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            return _differentiable_backward(ctx, gradient)
        rows, weight, _bias, out = ctx.saved_tensors
        values, outputs, incoming = _array(rows), _array(out), _array(gradient)
        of_rows = empty_floats(*rows.shape)
        masked = empty_floats(*rows.shape) if ctx.has_residual and ctx.relu else None
        with np.errstate(all="ignore"):
            of_bias, moment = cpu.gradient_sums(values, ctx.mean, outputs, incoming, ctx.relu)
            of_weight = moment * ctx.inverse_std
            scale = ctx.inverse_std * _array(weight)
            offset, slope = of_bias / len(rows), of_weight * ctx.inverse_std / len(rows)
            terms = [ctx.mean, scale, offset, slope]
            cpu.backward(values, terms, outputs, incoming, ctx.relu, of_rows.numpy(), _array(masked))
        of_residual = gradient if ctx.has_residual and not ctx.relu else masked
        return of_rows, torch.from_numpy(of_weight).float(), torch.from_numpy(of_bias).float(), of_residual, None, None


def _differentiable_backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    *inputs, out = ctx.saved_tensors
    passed = gradient * (out > 0) if ctx.relu else gradient
    # Views, so that only this layer's use of each input is differentiated, even where a weight is shared.
    rows, weight, bias = (
        each.view_as(each) if each.requires_grad else each.detach().requires_grad_() for each in inputs
    )
    normalized = reference.normalize(rows, weight, bias, None, ctx.eps, False)
    gradients = torch.autograd.grad(normalized, (rows, weight, bias), passed, create_graph=True)
    return *gradients, passed if ctx.has_residual else None, None, None


def _array(values: Tensor | None) -> np.ndarray:
    return np.empty(0, np.float32) if values is None else values.detach().contiguous().numpy()
