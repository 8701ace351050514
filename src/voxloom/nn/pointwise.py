"""Layers that treat every row alike."""

import torch
from torch import Tensor, nn

from voxloom.geometry.voxels import SparseVoxels


class RowNorm(nn.BatchNorm1d):
    """Batch normalisation of (N, C) rows. Fewer than two have no variance, so they use the running statistics."""

    def forward(self, rows: Tensor) -> Tensor:
        if len(rows) > 1:
            return super().forward(rows)
        mean, variance = self.running_mean, self.running_var
        return nn.functional.batch_norm(rows, mean, variance, self.weight, self.bias, False, 0.0, self.eps)


class BatchNorm(nn.Module):
    """Batch normalisation over all the voxels of a batch."""

    def __init__(self, channels: int, *, eps: float = 1e-5, momentum: float = 0.1) -> None:
        super().__init__()
        # A child, not a base class, so that `SyncBatchNorm.convert_sync_batchnorm` can swap it.
        self.rows = RowNorm(channels, eps, momentum)

    def forward(self, x: SparseVoxels) -> SparseVoxels:
        return x.with_features(self.rows(x.features))


class ReLU(nn.Module):
    """`max(features, 0)`."""

    def forward(self, x: SparseVoxels) -> SparseVoxels:
        return x.with_features(torch.relu(x.features))
