"""A box of regularly spaced samples."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from voxloom.errors import InputError
from voxloom.geometry.tensors import as_tensor


@dataclass(frozen=True, eq=False, init=False)
class Grid:
    """Sample (i, j, k) lies at `origin + (i, j, k) * voxel_size`."""

    origin: Tensor
    """(3,) float64."""
    voxel_size: float
    shape: tuple[int, int, int]

    def __init__(self, origin: Any, voxel_size: float, shape: Any) -> None:
        origin = as_tensor(origin, torch.float64).detach().cpu()
        vars(self).update(origin=origin, voxel_size=float(voxel_size), shape=tuple(int(side) for side in shape))
        if origin.shape != (3,) or len(self.shape) != 3 or min(self.shape) < 1 or not 0 < voxel_size < math.inf:
            raise InputError(f"A grid needs a 3D origin, a positive voxel size and three positive sides, not {self}.")

    @classmethod
    def around(cls, low: Any, high: Any, voxel_size: float, *, multiple: int = 1) -> "Grid":
        """The smallest grid from `low` that reaches `high`, with sides that are multiples of `multiple`."""
        low, high = as_tensor(low, torch.float64), as_tensor(high, torch.float64)
        samples = ((high - low) / voxel_size - 1e-9).ceil() + 1
        return cls(low, voxel_size, (samples / multiple).ceil() * multiple)

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def world_from_index(self) -> Tensor:
        """(4, 4) float64."""
        matrix = torch.diag(self.origin.new_tensor([*[self.voxel_size] * 3, 1]))
        matrix[:3, 3] = self.origin
        return matrix

    def to_world(self, indices: Tensor) -> Tensor:
        """(..., 3) float64 positions of whole or fractional indices."""
        return indices.double() * self.voxel_size + self.origin.to(indices.device)

    def to_index(self, xyz: Tensor) -> Tensor:
        """(..., 3) float64 fractional indices of positions."""
        return (xyz.double() - self.origin.to(xyz.device)) / self.voxel_size

    def points(self) -> Tensor:
        """(X, Y, Z, 3) float64 positions of every sample."""
        axes = torch.meshgrid(*(torch.arange(side) for side in self.shape), indexing="ij")
        return self.to_world(torch.stack(axes, dim=-1))

    def coarsened(self, factor: int) -> "Grid":
        """Every `factor`th sample, from the first."""
        return Grid(self.origin, self.voxel_size * factor, [-(-side // factor) for side in self.shape])
