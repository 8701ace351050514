"""Features on the occupied cells of an integer grid."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from voxloom.errors import InputError
from voxloom.geometry.tensors import as_rows, as_tensor
from voxloom.geometry.tracing import untraced


@dataclass(frozen=True, eq=False)
class Sites:
    """A set of occupied cells, and whatever has been worked out from it: sort order, kernel maps, coarser sets."""

    coords: Tensor
    """(N, 4) int32: batch, x, y, z."""
    cache: dict[Hashable, Any] = field(default_factory=dict, repr=False)

    def __len__(self) -> int:
        return len(self.coords)


@dataclass(frozen=True, eq=False, init=False)
class SparseVoxels:
    """A batch of sparse feature grids.

    Args:
        coords: (N, 4) integers: batch, x, y, z. Any sign and any order, but no cell twice.
        features: (N, C) floats, one row for each cell.
    """

    features: Tensor
    levels: tuple[Sites, ...] = field(repr=False)
    """The sites of these voxels, last, after the finer ones that they were downsampled from."""

    @untraced
    def __init__(self, coords: Any, features: Any) -> None:
        coords, features = as_rows(coords, 4, None, "coords"), as_tensor(features)
        if coords.is_floating_point():
            raise InputError("coords must be integers. Use voxloom.ops.voxelize to turn points into cells.")
        narrow = coords.to(torch.int32)
        if coords.dtype != torch.int32 and not torch.equal(narrow.to(coords.dtype), coords):
            raise InputError("coords must fit in 32 bits. Subtract an origin, or use larger voxels.")
        self._fill((Sites(narrow.to(features.device).contiguous()),), features)

    def _fill(self, levels: tuple[Sites, ...], features: Tensor) -> None:
        if features.ndim != 2 or len(features) != len(levels[-1]):
            raise InputError(f"features must have shape ({len(levels[-1])}, C), not {tuple(features.shape)}.")
        object.__setattr__(self, "levels", levels)
        object.__setattr__(self, "features", features)

    @classmethod
    def on(cls, levels: tuple[Sites, ...], features: Tensor) -> "SparseVoxels":
        """Voxels on existing sites, sharing their cached maps."""
        voxels = cls.__new__(cls)
        voxels._fill(levels, features)
        return voxels

    @property
    def sites(self) -> Sites:
        return self.levels[-1]

    @property
    def coords(self) -> Tensor:
        """(N, 4) int32: batch, x, y, z, in cells of this level's own size."""
        return self.sites.coords

    def __len__(self) -> int:
        return len(self.features)

    def with_features(self, features: Tensor) -> "SparseVoxels":
        """The same cells and cached maps, with other features."""
        return self.on(self.levels, features)

    def to(self, device: torch.device | str) -> "SparseVoxels":
        """These voxels on `device`. Cached maps stay behind."""
        features = self.features.to(device)
        if features.device == self.features.device:
            return self
        return self.on(tuple(Sites(sites.coords.to(device)) for sites in self.levels), features)
