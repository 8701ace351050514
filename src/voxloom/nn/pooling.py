"""Pooling over occupied cells. Empty cells take no part: they are not zeros."""

import torch
from torch import Tensor, nn

from voxloom.errors import InputError
from voxloom.geometry.tracing import untraced
from voxloom.geometry.voxels import SparseVoxels
from voxloom.nn.convolution import Size, strided_window
from voxloom.ops.kernel_map import KernelMap, box_of, strided_map
from voxloom.ops.max_pool import max_pool
from voxloom.ops.point_voxel import points_to_voxels


@untraced
def pool(features: Tensor, kernel_map: KernelMap, reduction: str) -> Tensor:
    """(M, C) the "amax" or "mean" of each output's inputs among (N, C) features; zero where it has none."""
    if features.shape[0] != kernel_map.source.count:
        raise InputError(f"This pooling takes {kernel_map.source.count} rows, not {features.shape[0]}.")
    wants_gradient = torch.is_grad_enabled() and features.requires_grad
    if reduction == "amax" and features.is_cpu and features.dtype == torch.float32 and not wants_gradient:
        return max_pool(features, kernel_map)
    sources, targets = kernel_map.every_pair()
    gathered = features.index_select(0, sources)
    # The start value takes no part in the result, but one that ties with a maximum would take some of its gradient.
    start = features.new_zeros(kernel_map.target.count + 1, features.shape[1])
    if reduction == "amax":
        start.index_fill_(0, targets, -float("inf"))
    return start.scatter_reduce(0, targets[:, None].expand_as(gathered), gathered, reduction, include_self=False)[:-1]


class _Pooling(nn.Module):
    """Sizes are in input cells: one integer or three. `stride` defaults to `kernel_size`."""

    reduction: str

    def __init__(self, kernel_size: Size = 2, *, stride: Size | None = None) -> None:
        super().__init__()
        self.window = strided_window(kernel_size, kernel_size if stride is None else stride)

    @untraced
    def forward(self, x: SparseVoxels) -> SparseVoxels:
        coarse, kernel_map = strided_map(x.sites, self.window)
        return SparseVoxels.on((*x.levels, coarse), pool(x.features, kernel_map, self.reduction))


class MaxPool3d(_Pooling):
    """The maximum in each window, on the same cells as `StridedConv3d`."""

    reduction = "amax"


class AvgPool3d(_Pooling):
    """The mean of the occupied cells in each window, on the same cells as `StridedConv3d`."""

    reduction = "mean"


class GlobalAvgPool(nn.Module):
    """(B, C) mean features of batch indices 0 to the largest."""

    @untraced
    def forward(self, x: SparseVoxels) -> Tensor:
        (first, *_), (last, *_) = box_of(x.sites)
        if first < 0:
            raise InputError(f"GlobalAvgPool needs batch indices from 0, but coords has {first}.")
        return points_to_voxels(x.features, x.coords[:, 0], last + 1 if len(x) else 0)
