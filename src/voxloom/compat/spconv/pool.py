"""spconv's pooling layers."""

from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor

from voxloom.compat.spconv.base import SparseModule
from voxloom.compat.spconv.core import ConvAlgo, SparseConvTensor
from voxloom.compat.spconv.unsupported import missing_from
from voxloom.compat.spconv.window import WindowLayer
from voxloom.nn.pooling import pool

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
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        dilation: Any = 1,
        indice_key: Hashable | None = None,
        algo: ConvAlgo | None = None,
        record_voxel_count: bool = False,
        name: str | None = None,
    ) -> None:
        window = kernel_size, kernel_size if stride is None else stride, padding, dilation
        super().__init__(self.ndim, window, indice_key, algo, record_voxel_count, name)


class SparseMaxPool(_Pool):
    """The maximum over each window's occupied cells.

    spconv's `Native` algorithm, its only one on the CPU, starts from zero and so never gives a negative. With `algo`
    unset the stand-in does what spconv does on the same device.
    """

    def forward(self, input: SparseConvTensor) -> SparseConvTensor:
        (out, data), features = self._route(input), input.features
        if (repeats := data.source.repeats) is not None:
            rows = torch.arange(len(features), device=features.device)
            features = _Maximum.apply(features, rows, repeats.cell_of_row, len(repeats.first), -torch.inf)
        native = features.is_cpu if self.algo is None else self.algo.name == "Native"
        source, target = data.kernel_map.source, data.kernel_map.target
        floor = 0.0 if native else -torch.inf
        return out.replace_feature(_Maximum.apply(features, source.rows, target.rows, target.count, floor))


class SparseAvgPool(_Pool):
    """The mean of the rows in each window."""

    def forward(self, input: SparseConvTensor) -> SparseConvTensor:
        (out, data), features = self._route(input), input.features
        if (repeats := data.source.repeats) is None:
            return out.replace_feature(pool(features, data.kernel_map, "mean"))
        sums, counts = (
            pool(repeats.summed(each), data.kernel_map, "mean") for each in (features, torch.ones_like(features[:, :1]))
        )
        return out.replace_feature(sums / counts)


class SparseGlobalMaxPool(SparseModule):
    """(B, C) maxima; zero for a sample with no rows."""

    def forward(self, input: SparseConvTensor) -> Tensor:
        samples = [input.features[input.indices[:, 0] == index] for index in range(input.batch_size)]
        return torch.stack([rows.max(dim=0).values if len(rows) else rows.sum(dim=0) for rows in samples])


class SparseMaxPool1d(SparseMaxPool):
    ndim = 1


class SparseMaxPool2d(SparseMaxPool):
    ndim = 2


class SparseMaxPool3d(SparseMaxPool):
    ndim = 3


class SparseAvgPool1d(SparseAvgPool):
    ndim = 1


class SparseAvgPool2d(SparseAvgPool):
    ndim = 2


class SparseAvgPool3d(SparseAvgPool):
    ndim = 3
