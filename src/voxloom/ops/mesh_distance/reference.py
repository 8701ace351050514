"""Every point against every triangle, in plain PyTorch."""

import math

import torch
from torch import Tensor
from torch.linalg import cross, vecdot


def distances(triangles: Tensor, points: Tensor) -> Tensor:
    """(N,) unsigned distances from (N, 3) points to (F, 3, 3) triangles."""
    spokes = points[:, None, None] - triangles
    edges = (triangles.roll(-1, dims=1) - triangles)[None]
    along = (vecdot(spokes, edges) / vecdot(edges, edges)).nan_to_num(0).clamp(0, 1)
    to_rim = (spokes - along[..., None] * edges).norm(dim=-1).amin(dim=-1)
    normals = cross(edges[:, :, 0], edges[:, :, 1])
    above = (vecdot(cross(edges, spokes), normals[:, :, None]) > 0).all(dim=-1)
    to_plane = vecdot(spokes[:, :, 0], normals).abs() / normals.norm(dim=-1)
    return to_plane.where(above, to_rim).amin(dim=1)


def winding_numbers(triangles: Tensor, points: Tensor) -> Tensor:
    """(N,) summed solid angles of the triangles, over 4 pi."""
    a, b, c = torch.nn.functional.normalize(triangles - points[:, None, None], dim=-1).unbind(dim=2)
    halves = torch.atan2(vecdot(a, cross(b, c)), 1 + vecdot(a, b) + vecdot(b, c) + vecdot(c, a))
    return halves.sum(dim=1) / (2 * math.pi)
