"""Pooling over occupied cells. Empty cells take no part: they are not zeros."""

from torch import Tensor, nn

from voxloom.geometry.voxels import SparseVoxels
from voxloom.nn.convolution import Size, strided_window
from voxloom.ops.kernel_map.build import strided_map
from voxloom.ops.kernel_map.pairs import KernelMap
from voxloom.ops.point_voxel import points_to_voxels


def pool(features: Tensor, kernel_map: KernelMap, reduction: str) -> Tensor:
    """The "amax" or "mean" of each output's inputs; zero where it has none."""
    gathered = features.index_select(0, kernel_map.source.rows)
    targets = kernel_map.target.rows.long()[:, None].expand_as(gathered)
    # The start value takes no part in the result, but one that ties with a maximum would take some of its gradient.
    start = features.new_zeros(kernel_map.target.count, features.shape[1])
    if reduction == "amax":
        start.index_fill_(0, kernel_map.target.rows.long(), -float("inf"))
    return start.scatter_reduce(0, targets, gathered, reduction, include_self=False)


class _Pool(nn.Module):
    reduction: str

    def __init__(self, kernel_size: Size = 2, *, stride: Size | None = None) -> None:
        super().__init__()
        self.window = strided_window(kernel_size, kernel_size if stride is None else stride)

    def forward(self, x: SparseVoxels) -> SparseVoxels:
        coarse, kernel_map = strided_map(x.sites, self.window)
        return SparseVoxels.on((*x.levels, coarse), pool(x.features, kernel_map, self.reduction))


class MaxPool3d(_Pool):
    """The maximum in each window, on the same cells as `StridedConv3d`."""

    reduction = "amax"


class AvgPool3d(_Pool):
    """The mean of the occupied cells in each window, on the same cells as `StridedConv3d`."""

    reduction = "mean"


class GlobalAvgPool(nn.Module):
    """(B, C) mean features of batch indices 0 to the largest."""

    def forward(self, x: SparseVoxels) -> Tensor:
        batch = x.coords[:, 0]
        return points_to_voxels(x.features, batch, int(batch.max()) + 1 if len(x) else 0)
