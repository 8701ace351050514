"""Sparse convolution in plain PyTorch: gather, multiply, scatter."""

import torch
from torch import Tensor

from voxloom.ops.kernel_map import KernelMap
from voxloom.ops.sparse_conv.epilogue import Epilogue
from voxloom.ops.sparse_conv.formats import BFLOAT16, INT8


def convolve(features: Tensor, weight: Tensor, kernel_map: KernelMap) -> Tensor:
    """(M, out) sums of `features[source] @ weight[offset]`, for (N, in) features and (K, in, out) weights."""
    out = features.new_zeros(kernel_map.target.count, weight.shape[2])
    for offset, matrix in enumerate(weight.unbind()):
        sources, targets = kernel_map.pairs(offset)
        out.index_add_(0, targets.long(), (features.index_select(0, sources) @ matrix).to(out.dtype))
    return out


def weight_gradient(features: Tensor, gradient: Tensor, kernel_map: KernelMap) -> Tensor:
    """(K, in, out) sums of the outer products of (N, in) input rows and (M, out) output gradients."""
    out = features.new_empty(kernel_map.volume, features.shape[1], gradient.shape[1])
    for offset in range(kernel_map.volume):
        sources, targets = kernel_map.pairs(offset)
        out[offset] = features.index_select(0, sources).T @ gradient.index_select(0, targets)
    return out


def finish(rows: Tensor, epilogue: Epilogue) -> Tensor:
    """An epilogue's result for (M, C) sums, in their type."""
    if epilogue.scale is not None:
        rows = rows * epilogue.scale
    if epilogue.shift is not None:
        rows = rows + epilogue.shift
    if (norm := epilogue.layer_norm) is not None:
        weight, bias = (None if each is None else each.to(rows.dtype) for each in (norm.weight, norm.bias))
        rows = torch.nn.functional.layer_norm(rows, norm.normalized_shape, weight, bias, norm.eps)
    if epilogue.gelu:
        rows = torch.nn.functional.gelu(rows)
    if epilogue.residual is not None:
        rows = rows + epilogue.residual
    return rows.relu() if epilogue.relu else rows


def rounded_rows(features: Tensor, format: int) -> Tensor:
    """The values that (N, C) features have in a format. In int8, each row has 256 even levels across its range."""
    if format != INT8:
        return features.bfloat16().to(features.dtype) if format == BFLOAT16 else features
    lowest, highest = features.aminmax(dim=1, keepdim=True)
    step = (highest - lowest) / 255
    return ((features - lowest) / step.clamp(min=torch.finfo(step.dtype).tiny)).round() * step + lowest


def rounded_weights(weight: Tensor, format: int) -> Tensor:
    """The same for (K, in, out) weights. In int8, each output of each offset has 255 even levels around zero."""
    if format != INT8:
        return rounded_rows(weight, format)
    largest = weight.abs().amax(dim=1, keepdim=True)
    return (weight / largest.clamp(min=torch.finfo(weight.dtype).tiny) * 127).round() * (largest / 127)
