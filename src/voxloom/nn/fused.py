"""A convolution, its batch normalisation, a residual and a ReLU, in as few passes over the rows as can be.

Nothing is folded ahead of time: each call reads the modules' own tensors, so no change to them can be missed.
"""

import torch
from torch import Tensor, nn
from torch.nn.modules import module as torch_module

from voxloom.geometry.tracing import untraced
from voxloom.geometry.voxels import SparseVoxels
from voxloom.nn.convolution import Convolution, StridedConv3d, SubmanifoldConv3d, TransposedConv3d
from voxloom.nn.pointwise import BatchNorm, ReLU, RowNorm
from voxloom.ops.batch_norm import Normalize
from voxloom.ops.kernel_map import KernelMap
from voxloom.ops.sparse_conv import Epilogue, can_fuse_epilogue, fused_conv, sparse_conv

_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


def is_plain(module: nn.Module | None, *kinds: type[nn.Module]) -> bool:
    """Whether a module runs the `forward` of one of these classes with no hook, so that nobody would miss its call."""
    if not any(getattr(getattr(module, "forward", None), "__func__", None) is kind.forward for kind in kinds):
        return False
    return not any(getattr(module, name) or getattr(torch_module, f"_global{name}") for name in _HOOKS)


@untraced
def conv_norm(
    features: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    kernel_map: KernelMap,
    norm: nn.Module,
    *,
    residual: Tensor | None = None,
    relu: bool,
) -> Tensor:
    """`norm(sparse_conv(...)) + residual`, and then a ReLU if asked for, as (M, out) rows.

    The shapes are those of `sparse_conv`. At inference the norm becomes the convolution's epilogue.
    """
    fusable = can_fuse_epilogue(features, weight, bias, residual, *norm.parameters())
    if fusable and (terms := folded(norm, bias, weight.shape[2])) is not None:
        return fused_conv(features, weight, kernel_map, Epilogue(*terms, residual, relu, hidden=True))
    return normalize(sparse_conv(features, weight, kernel_map, bias), norm, residual=residual, relu=relu)


def folded(norm: nn.Module, bias: Tensor | None, channels: int) -> tuple[Tensor, Tensor] | None:
    """The scale and shift that equal adding a bias and then a batch normalisation at inference; None for any other."""
    if not isinstance(norm, nn.BatchNorm1d) or norm.training or not _is_fusable(norm, channels):
        return None
    mean, variance = norm.running_mean, norm.running_var
    assert mean is not None and variance is not None
    scale = norm.weight * (variance + norm.eps).rsqrt()
    return scale, norm.bias - scale * (mean if bias is None else mean - bias)


@untraced
def normalize(rows: Tensor, norm: nn.Module, *, residual: Tensor | None = None, relu: bool) -> Tensor:
    """`norm(rows) + residual`, and then a ReLU if asked for."""
    if isinstance(norm, nn.BatchNorm1d) and norm.training and rows.ndim == 2 and _is_fusable(norm, rows.shape[1]):
        tensors = [rows, norm.weight, rows if residual is None else residual]
        tuned = all(each.is_cpu and each.dtype == torch.float32 for each in tensors)
        if tuned and len(rows) > 1 and tensors[2].shape == rows.shape:
            out, mean, variance = Normalize.apply(rows, norm.weight, norm.bias, residual, norm.eps, relu)
            _update_running_statistics(norm, mean, variance)
            return out
    out = norm(rows) if residual is None else norm(rows) + residual
    unshared = residual is not None or is_plain(norm, nn.BatchNorm1d, RowNorm)  # A hook may keep the norm's output.
    return nn.functional.relu(out, inplace=unshared) if relu else out


def _is_fusable(norm: nn.BatchNorm1d, channels: int) -> bool:
    return (
        all(tensor is not None for tensor in (norm.weight, norm.bias, norm.running_mean, norm.running_var))
        and norm.track_running_stats
        and norm.num_features == channels
        and is_plain(norm, nn.BatchNorm1d, RowNorm)
    )


def _update_running_statistics(norm: nn.BatchNorm1d, mean: Tensor, variance: Tensor) -> None:
    assert norm.num_batches_tracked is not None and norm.running_mean is not None and norm.running_var is not None
    norm.num_batches_tracked.add_(1)
    momentum = 1 / int(norm.num_batches_tracked) if norm.momentum is None else norm.momentum
    # Through `.data`, like torch's own kernel: a pending backward pass may hold these buffers without reading them.
    norm.running_mean.data.lerp_(mean, momentum)
    norm.running_var.data.lerp_(variance, momentum)


class ConvBlock(nn.Sequential):
    """A convolution, `BatchNorm` and, unless `relu` is False, `ReLU`: a faster `Sequential` with the same state."""

    def __init__(self, convolution: Convolution, *, relu: bool = True) -> None:
        super().__init__(convolution, BatchNorm(convolution.out_channels), *([ReLU()] if relu else []))

    def __getitem__(self, index: slice | int) -> nn.Module:
        return nn.Sequential(*self)[index]  # The base class would build a slice by calling our constructor.

    @untraced
    def forward(self, x: SparseVoxels, residual: SparseVoxels | None = None) -> SparseVoxels:
        """`residual`, on the output's cells, is added before the ReLU."""
        convolution, norm, *rest = self
        extra = None if residual is None else residual.features
        if is_plain(convolution, SubmanifoldConv3d, StridedConv3d, TransposedConv3d) and is_plain(norm, BatchNorm):
            assert isinstance(convolution, Convolution) and isinstance(norm, BatchNorm)
            relu = bool(rest) and is_plain(rest[0], ReLU)
            levels, kernel_map = convolution.route(x)
            rows = conv_norm(
                x.features, convolution.weight, convolution.bias, kernel_map, norm.rows, residual=extra, relu=relu
            )
            y = SparseVoxels.on(levels, rows)
            rest = rest[relu:]
        else:
            y = norm(convolution(x))
            y = y if extra is None else y.with_features(y.features + extra)
        for module in rest:
            y = module(y)
        return y
