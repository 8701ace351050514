"""Sparse convolution with autograd, on whichever implementation suits the tensors."""

from typing import Any

import torch
from torch import Tensor

from voxloom.errors import InputError
from voxloom.ops.kernel_map import KernelMap
from voxloom.ops.sparse_conv import choice, cpu
from voxloom.ops.sparse_conv.epilogue import Epilogue


def sparse_conv(features: Tensor, weight: Tensor, kernel_map: KernelMap, bias: Tensor | None = None) -> Tensor:
    """Sparse convolution, differentiable to any order.

    Args:
        features: (N, in), a row for each source cell of the map.
        weight: (K, in, out), a matrix for each kernel offset.
        kernel_map: Which input row meets which output row under each offset.
        bias: (out,), or None.

    Returns:
        (M, out), a row for each target cell of the map.
    """
    if bias is not None and can_fuse_epilogue(features, weight, bias):
        return fused_conv(features, weight, kernel_map, Epilogue(torch.ones_like(bias), bias))
    _check(features, weight, kernel_map)
    dtype = _compute_type(features, weight)
    if not features.is_cpu and kernel_map.source is kernel_map.target:  # An identity map: nothing to gather.
        out = features.to(dtype) @ weight[0].to(dtype)
    else:
        fixed = weight if torch.is_grad_enabled() else weight.detach()  # Only a detached weight's packing is kept.
        out = _Convolve.apply(features.to(dtype), fixed.to(dtype), kernel_map)
    return out if bias is None else out + bias.to(dtype)


def can_fuse_epilogue(features: Tensor, weight: Tensor, *others: Tensor | None) -> bool:
    """Whether `fused_conv` serves these tensors: float32, on the CPU, and no gradient wanted."""
    tensors = [tensor for tensor in (features, weight, *others) if tensor is not None]
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
        return False
    plain = all(tensor.is_cpu and tensor.dtype == torch.float32 for tensor in tensors)
    return plain and _compute_type(features, weight) == torch.float32


def fused_conv(features: Tensor, weight: Tensor, kernel_map: KernelMap, epilogue: Epilogue) -> Tensor:
    """`epilogue(sparse_conv(...))` in one pass over the output. Ask `can_fuse_epilogue` first."""
    _check(features, weight, kernel_map)
    shape = (kernel_map.target.count, weight.shape[2])
    if epilogue.residual is not None and epilogue.residual.shape != shape:
        raise InputError(f"The residual must have the output's shape, {shape}, not {tuple(epilogue.residual.shape)}.")
    return cpu.convolve(features, weight.detach(), kernel_map, epilogue)


def _check(features: Tensor, weight: Tensor, kernel_map: KernelMap) -> None:
    if features.shape != (kernel_map.source.count, weight.shape[1]) or len(weight) != kernel_map.volume:
        raise InputError(
            f"This convolution takes {kernel_map.source.count} rows of {weight.shape[1]} channels and "
            f"{kernel_map.volume} kernel offsets, but got features {tuple(features.shape)} and {len(weight)} offsets."
        )
    if features.device != weight.device:
        raise InputError(f"The features are on {features.device} but the weights on {weight.device}. Move one of them.")


def _compute_type(features: Tensor, weight: Tensor) -> torch.dtype:
    """The weights' type, or that of autocast where the device computes in it natively."""
    device = features.device.type
    autocast = torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)
    if weight.dtype == torch.float64 or not autocast:
        return weight.dtype
    wanted = torch.get_autocast_dtype(device)
    native = device != "cpu" or (wanted == torch.bfloat16 and choice.has_native_bfloat16())
    return wanted if native else weight.dtype


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, weight: Tensor, kernel_map: KernelMap) -> Tensor:
        ctx.save_for_backward(features, weight)
        ctx.kernel_map = kernel_map
        return choice.kernels_for(features, weight.shape[2]).convolve(features, weight, kernel_map)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        features, weight = ctx.saved_tensors
        gradient = gradient.contiguous()
        of_features = of_weight = None
        if ctx.needs_input_grad[0]:
            of_features = _Convolve.apply(gradient, weight.transpose(1, 2), ctx.kernel_map.transposed())
        if ctx.needs_input_grad[1]:
            of_weight = _WeightGradient.apply(features, gradient, ctx.kernel_map)
        return of_features, of_weight, None


class _WeightGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, gradient: Tensor, kernel_map: KernelMap) -> Tensor:
        ctx.save_for_backward(features, gradient)
        ctx.kernel_map = kernel_map
        return choice.kernels_for(features, gradient.shape[1]).weight_gradient(features, gradient, kernel_map)

    @staticmethod
    def backward(ctx: Any, weight: Tensor) -> tuple[Tensor, Tensor, None]:
        features, gradient = ctx.saved_tensors
        of_features = _Convolve.apply(gradient, weight.transpose(1, 2), ctx.kernel_map.transposed())
        return of_features, _Convolve.apply(features, weight, ctx.kernel_map), None
