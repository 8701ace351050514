"""The cube that a field is fitted in, and where it lies in the mesh's own coordinates."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from voxloom.config import require
from voxloom.geometry.mesh import Mesh

_DIAGONAL = 1.9


@dataclass(frozen=True, kw_only=True)
class Placement:
    centre: tuple[float, float, float] = (0.0, 0.0, 0.0)
    scale: float = 1.0
    """Half the cube's side, in the mesh's units."""
    metres_per_unit: float = 1.0

    def __post_init__(self) -> None:
        require(self.scale > 0, "scale must be positive.")

    def to_cube(self, xyz: Tensor) -> Tensor:
        """Float64 points in [-1, 1]^3, from points in the mesh's coordinates."""
        return (xyz.double() - xyz.new_tensor(self.centre, dtype=torch.float64)) / self.scale

    def from_cube(self, points: Tensor) -> Tensor:
        return points.double() * self.scale + points.new_tensor(self.centre, dtype=torch.float64)

    def mesh_to_cube(self, mesh: Mesh) -> Mesh:
        return Mesh((mesh.xyz - self.centre) / self.scale, mesh.faces, metadata=mesh.metadata)

    def mesh_from_cube(self, mesh: Mesh) -> Mesh:
        return Mesh(mesh.xyz * self.scale + self.centre, mesh.faces, metres_per_unit=self.metres_per_unit)


def place(xyz: np.ndarray, metres_per_unit: float) -> Placement:
    """The cube about the bounding box of (N, 3) points, with a side a little longer than that box's diagonal."""
    low, high = torch.from_numpy(xyz).aminmax(dim=0)
    x, y, z = ((low + high) / 2).tolist()
    scale = float((high - low).norm()) / _DIAGONAL
    return Placement(centre=(x, y, z), scale=scale, metres_per_unit=metres_per_unit)
