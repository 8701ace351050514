"""Sparse convolution with autograd, on whichever implementation suits the tensors."""

from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from voxloom.errors import InputError
from voxloom.ops.kernel_map.pairs import KernelMap
from voxloom.ops.sparse_conv import cpu, reference


def sparse_conv(features: Tensor, weight: Tensor, kernel_map: KernelMap) -> Tensor:
    """Convolve (N, in) features with (K, in, out) weights over a map. Differentiable to any order."""
    if features.shape != (kernel_map.source.count, weight.shape[1]) or len(weight) != kernel_map.volume:
        raise InputError(
            f"This convolution takes {kernel_map.source.count} rows of {weight.shape[1]} channels and "
            f"{kernel_map.volume} kernel offsets, but got features {tuple(features.shape)} and {len(weight)} offsets."
        )
    device = features.device.type
    dtype = weight.dtype
    if device != "cpu" and torch.is_autocast_enabled(device):
        dtype = torch.get_autocast_dtype(device)
    return _Convolve.apply(features.to(dtype), weight.to(dtype), kernel_map)


def _implementation(features: Tensor) -> ModuleType:
    return cpu if features.device.type == "cpu" and features.dtype == torch.float32 else reference


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, weight: Tensor, kernel_map: KernelMap) -> Tensor:
        ctx.save_for_backward(features, weight)
        ctx.kernel_map = kernel_map
        return _implementation(features).convolve(features, weight, kernel_map)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        features, weight = ctx.saved_tensors
        gradient = gradient.contiguous()
        of_features = of_weight = None
        if ctx.needs_input_grad[0]:
            of_features = _Convolve.apply(gradient, weight.transpose(1, 2), ctx.kernel_map.transposed())
        if ctx.needs_input_grad[1]:
            of_weight = _Correlate.apply(features, gradient, ctx.kernel_map)
        return of_features, of_weight, None


class _Correlate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, gradient: Tensor, kernel_map: KernelMap) -> Tensor:
        ctx.save_for_backward(features, gradient)
        ctx.kernel_map = kernel_map
        return _implementation(features).weight_gradient(features, gradient, kernel_map)

    @staticmethod
    def backward(ctx: Any, weight: Tensor) -> tuple[Tensor, Tensor, None]:
        features, gradient = ctx.saved_tensors
        of_features = _Convolve.apply(gradient, weight.transpose(1, 2), ctx.kernel_map.transposed())
        return of_features, _Convolve.apply(features, weight, ctx.kernel_map), None
