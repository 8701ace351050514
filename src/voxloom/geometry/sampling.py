"""Random points on a mesh."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from voxloom.errors import InputError
from voxloom.geometry.curvature import area_vectors
from voxloom.geometry.mesh import Mesh


@dataclass(frozen=True)
class SurfaceSamples:
    """Points on a mesh, and where on it they lie."""

    xyz: Tensor
    """(N, 3) float64."""
    face: Tensor
    """(N,) the triangle of each point."""
    corners: Tensor
    """(N, 3) the vertices of that triangle."""
    weights: Tensor
    """(N, 3) barycentric coordinates."""

    def interpolate(self, values: Tensor) -> Tensor:
        """(N, ...) values at the points, from (V, ...) values at the mesh's vertices."""
        return torch.einsum("nc,nc...->n...", self.weights.to(values.dtype), values[self.corners])


def sample_surface(mesh: Mesh, count: int, seed: int | np.random.Generator = 0) -> SurfaceSamples:
    """Points spread uniformly over a mesh's area. Faces with a corner that is not finite get none."""
    areas = area_vectors(mesh).norm(dim=1).nan_to_num(0, 0, 0).numpy().cumsum()
    if not len(areas) or not areas[-1] > 0:
        raise InputError(f"{mesh.name} has no faces with any area. Give a triangle mesh.")
    rng = np.random.default_rng(seed)
    face = torch.from_numpy(np.searchsorted(areas / areas[-1], rng.random(count), side="right"))
    root, along = np.sqrt(rng.random(count)), rng.random(count)
    weights = torch.from_numpy(np.stack([1 - root, root * (1 - along), root * along], axis=1))
    corners = torch.from_numpy(mesh.faces)[face]
    return SurfaceSamples(
        (weights[:, :, None] * torch.from_numpy(mesh.xyz)[corners]).sum(dim=1), face, corners, weights
    )
