"""Sparse convolution in plain PyTorch: gather, multiply, scatter."""

from torch import Tensor

from voxloom.ops.kernel_map import KernelMap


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
