"""Sparse convolution with autograd, on whichever implementation suits the tensors."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

from voxloom.errors import InputError
from voxloom.geometry.tracing import untraced
from voxloom.ops.kernel_map import KernelMap
from voxloom.ops.sparse_conv import choice, cpu, narrow
from voxloom.ops.sparse_conv.epilogue import Epilogue
from voxloom.ops.sparse_conv.formats import FLOAT32

_FORMAT: ContextVar[int] = ContextVar("format", default=FLOAT32)
_PLAIN_OUTPUTS: ContextVar[bool] = ContextVar("plain_outputs", default=False)
_RAW_INPUTS = 16
"""A layer of up to so many inputs is taken to read a cloud's own features."""
_MOST_INPUTS = 2**16
"""Beyond these, a sum of products of bytes could overflow."""
_FEWEST_PRODUCTS = 64
"""For each output of a row, over all offsets."""


@untraced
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
    if (bias is not None or is_narrowing()) and can_fuse_epilogue(features, weight, bias):
        return fused_conv(features, weight, kernel_map, Epilogue(shift=bias))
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
    return plain and _compute_type(features, weight) == torch.float32 and choice.fused_epilogue_works()


def fused_conv(features: Tensor, weight: Tensor, kernel_map: KernelMap, epilogue: Epilogue) -> Tensor:
    """`epilogue(sparse_conv(...))` in one pass over the output. Ask `can_fuse_epilogue` first."""
    _check(features, weight, kernel_map)
    shape = (kernel_map.target.count, weight.shape[2])
    if epilogue.residual is not None and epilogue.residual.shape != shape:
        raise InputError(f"The residual must have the output's shape, {shape}, not {tuple(epilogue.residual.shape)}.")
    format = _FORMAT.get()
    out_format = format if epilogue.hidden and not _PLAIN_OUTPUTS.get() else FLOAT32
    if not is_narrowed(features, weight.shape[1], len(weight)):
        format = FLOAT32
    return cpu.convolve_in(format, features, weight.detach(), kernel_map, epilogue, out_format)


@contextmanager
def narrowing(format: int) -> Iterator[None]:
    """A block in which this thread's calls of `fused_conv` compute in a format."""
    token = _FORMAT.set(format)
    try:
        yield
    finally:
        _FORMAT.reset(token)


@contextmanager
def plain_outputs() -> Iterator[None]:
    """A block whose layers return ordinary tensors. TorchScript and `torch.tensor` cannot read narrow ones."""
    token = _PLAIN_OUTPUTS.set(True)
    try:
        yield
    finally:
        _PLAIN_OUTPUTS.reset(token)


def is_narrowing() -> bool:
    return _FORMAT.get() != FLOAT32


def is_narrowed(features: Tensor, inputs: int, offsets: int = 1) -> bool:
    """Whether `fused_conv` would multiply these features in a narrow type.

    Not a few raw inputs, where metres stand beside intensities, nor where rounding costs more than it saves.
    """
    if not is_narrowing() or inputs > _MOST_INPUTS:
        return False
    return narrow.is_narrow(features) or (inputs > _RAW_INPUTS and offsets * inputs >= _FEWEST_PRODUCTS)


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
        return choice.kernels_for(features).convolve(features, weight, kernel_map)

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
        return choice.kernels_for(features).weight_gradient(features, gradient, kernel_map)

    @staticmethod
    def backward(ctx: Any, weight: Tensor) -> tuple[Tensor, Tensor, None]:
        features, gradient = ctx.saved_tensors
        of_features = _Convolve.apply(gradient, weight.transpose(1, 2), ctx.kernel_map.transposed())
        return of_features, _Convolve.apply(features, weight, ctx.kernel_map), None
