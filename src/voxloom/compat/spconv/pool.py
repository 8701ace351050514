"""spconv's pooling layers."""

from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor

from voxloom.compat.spconv.base import SparseModule
from voxloom.compat.spconv.core import ConvAlgo, SparseConvTensor
from voxloom.compat.spconv.layout import Repeats
from voxloom.compat.spconv.unsupported import missing_from
from voxloom.compat.spconv.window import WindowLayer
from voxloom.geometry.tracing import untraced
from voxloom.nn.pooling import pool
from voxloom.ops.kernel_map import KernelMap

__getattr__ = missing_from("spconv.pytorch.pool")


class _Maximum(torch.autograd.Function):
    """The maximum of `floor` and each output's inputs. As in spconv, every input that ties gets the whole gradient."""

    @staticmethod
    def forward(ctx: Any, features: Tensor, sources: Tensor, targets: Tensor, count: int, floor: float) -> Tensor:
        gathered = features.index_select(0, sources)
        out = features.new_full((count, features.shape[1]), floor)
        out.scatter_reduce_(0, targets.long()[:, None].expand_as(gathered), gathered, "amax")
        ctx.save_for_backward(gathered == out.index_select(0, targets), sources, targets)
        ctx.shape = features.shape
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None, None]:
        won, sources, targets = ctx.saved_tensors
        spread = gradient.index_select(0, targets) * won
        return gradient.new_zeros(ctx.shape).index_add(0, sources.long(), spread), None, None, None, None


class _Pool(WindowLayer):
    def __init__(
        self,
        ndim: int,
        kernel_size: Any = 3,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        indice_key: Hashable | None = None,
        subm: bool = False,
        algo: ConvAlgo | None = None,
        record_voxel_count: bool = False,
        name: str | None = None,
    ) -> None:
        window = kernel_size, kernel_size if stride is None else stride, padding, dilation
        super().__init__(ndim, window, indice_key, algo, record_voxel_count and not subm, name)
        self.subm = subm

    @untraced
    def forward(self, input: SparseConvTensor) -> SparseConvTensor:
        out, data = self.route(input)
        rows, repeats = self._pool(input.features, data.kernel_map, data.source.repeats), data.target.repeats
        return out.replace_feature(rows if repeats is None else rows.index_select(0, repeats.cell_of_row))

    def _pool(self, features: Tensor, kernel_map: KernelMap, repeats: Repeats | None) -> Tensor:
        raise NotImplementedError


class _Sized(_Pool):
    def __init__(
        self,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        dilation: Any = 1,
        indice_key: Hashable | None = None,
        algo: ConvAlgo | None = None,
        record_voxel_count: bool = False,
        name: str | None = None,
    ) -> None:
        window = kernel_size, stride, padding, dilation
        super().__init__(self.ndim, *window, indice_key, False, algo, record_voxel_count, name)


class SparseMaxPool(_Pool):
    """The maximum over each window's occupied cells.

    spconv's `Native` algorithm, its only one on the CPU, starts from zero and so never gives a negative. With `algo`
    unset the stand-in does what spconv does on the same device.
    """

    def _pool(self, features: Tensor, kernel_map: KernelMap, repeats: Repeats | None) -> Tensor:
        if repeats is not None:
            rows = torch.arange(len(features), device=features.device)
            features = _Maximum.apply(features, rows, repeats.cell_of_row, len(repeats.first), -torch.inf)
        native = features.is_cpu if self.algo is None else self.algo.name == "Native"
        floor = 0.0 if native else -torch.inf
        return _Maximum.apply(features, *kernel_map.every_pair(), kernel_map.target.count + 1, floor)[:-1]


class SparseAvgPool(_Pool):
    """The mean of the rows in each window."""

    def _pool(self, features: Tensor, kernel_map: KernelMap, repeats: Repeats | None) -> Tensor:
        if repeats is None:
            return pool(features, kernel_map, "mean")
        rows_in_cell = repeats.summed(torch.ones_like(features[:, :1]))
        return pool(repeats.summed(features), kernel_map, "mean") / pool(rows_in_cell, kernel_map, "mean")


class SparseGlobalMaxPool(SparseModule):
    """(B, C) maxima; zero for a sample with no rows."""

    @untraced
    def forward(self, input: SparseConvTensor) -> Tensor:
        features, samples = input.features, input.indices[:, 0].long()
        start = features.new_zeros(input.batch_size, features.shape[1]).index_fill_(0, samples, -torch.inf)
        return start.scatter_reduce(0, samples[:, None].expand_as(features), features, "amax")


class SparseMaxPool1d(_Sized, SparseMaxPool):
    ndim = 1


class SparseMaxPool2d(_Sized, SparseMaxPool):
    ndim = 2


class SparseMaxPool3d(_Sized, SparseMaxPool):
    ndim = 3


class SparseMaxPool4d(_Sized, SparseMaxPool):
    """Can be imported, but not built."""

    ndim = 4


class SparseAvgPool1d(_Sized, SparseAvgPool):
    ndim = 1


class SparseAvgPool2d(_Sized, SparseAvgPool):
    ndim = 2


class SparseAvgPool3d(_Sized, SparseAvgPool):
    ndim = 3
