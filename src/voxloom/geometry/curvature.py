"""Discrete differential geometry of a triangle mesh whose faces share their vertices."""

import numpy as np
import scipy.sparse
import torch
from torch import Tensor
from torch.linalg import cross, vecdot
from torch.nn.functional import normalize

from voxloom.geometry.mesh import Mesh

_STEEPEST = 1e4
"""The largest cotangent. Marching cubes makes triangles with no area at all."""


def area_vectors(mesh: Mesh) -> Tensor:
    """(F, 3) each face's normal, with its area as the length."""
    a, b, c = torch.from_numpy(mesh.xyz[mesh.faces]).unbind(dim=1)
    return cross(b - a, c - a) / 2


def face_normals(mesh: Mesh) -> Tensor:
    """(F, 3) unit normals; zero for a face with no area."""
    return normalize(area_vectors(mesh), dim=1, eps=1e-300)


def vertex_normals(mesh: Mesh) -> Tensor:
    """(V, 3) unit means of the faces' normals, weighted by their angles at each vertex."""
    ahead, behind = _corner_edges(mesh)
    angles = torch.atan2(cross(ahead, behind).norm(dim=2), vecdot(ahead, behind))
    return normalize(_sum_at_vertices(mesh, angles[..., None] * face_normals(mesh)[:, None]), dim=1)


def laplacian(mesh: Mesh) -> tuple[scipy.sparse.csc_array, np.ndarray]:
    """The positive semi-definite (V, V) cotangent matrix L, and the (V,) mixed Voronoi areas M of Meyer et al. (2003).

    `L @ xyz / M` is twice the mean curvature times the outward normal.
    """
    ahead, behind = _corner_edges(mesh)
    dots, doubled = vecdot(ahead, behind), cross(ahead, behind)[:, :1].norm(dim=2)
    # One floor under the area for the whole face keeps its part of the matrix semi-definite.
    cotangents = dots / torch.maximum(doubled, dots.abs().amax(dim=1, keepdim=True) / _STEEPEST).clamp(min=1e-300)
    voronoi = (vecdot(ahead, ahead) * cotangents.roll(1, 1) + vecdot(behind, behind) * cotangents.roll(-1, 1)) / 8
    obtuse = dots < 0
    areas = torch.where(obtuse.any(dim=1, keepdim=True), doubled * (1 + obtuse) / 8, voronoi)
    ends = np.roll(mesh.faces, -1, 1).ravel(), np.roll(mesh.faces, 1, 1).ravel()
    weights = scipy.sparse.csr_array((cotangents.flatten().numpy() / 2, ends), shape=(len(mesh.xyz),) * 2)
    weights = weights + weights.T
    return (scipy.sparse.diags_array(weights.sum(axis=1)) - weights).tocsc(), _sum_at_vertices(mesh, areas).numpy()


def mean_curvature(mesh: Mesh) -> Tensor:
    """(V,) mean curvatures, which are 1 / r on a sphere and negative in a hollow."""
    stiffness, areas = laplacian(mesh)
    vectors = torch.from_numpy(stiffness @ mesh.xyz / np.maximum(2 * areas, 1e-300)[:, None])
    return vectors.norm(dim=1) * vecdot(vectors, vertex_normals(mesh)).sign()


def _corner_edges(mesh: Mesh) -> tuple[Tensor, Tensor]:
    corners = torch.from_numpy(mesh.xyz[mesh.faces])
    return corners.roll(-1, 1) - corners, corners.roll(1, 1) - corners


def _sum_at_vertices(mesh: Mesh, values: Tensor) -> Tensor:
    sums = values.new_zeros(len(mesh.xyz), *values.shape[2:])
    return sums.index_add_(0, torch.from_numpy(mesh.faces.ravel()), values.flatten(0, 1))
