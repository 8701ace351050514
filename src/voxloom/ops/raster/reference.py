"""Casting every ray at every triangle, in plain PyTorch."""

import torch
from torch import Tensor

from voxloom.geometry.camera import Camera


def rasterize(xyz: Tensor, faces: Tensor, camera: Camera) -> tuple[Tensor, Tensor]:
    """See `function.rasterize`."""
    corners = (xyz.double() - camera.position)[faces]
    weights = torch.einsum("fij,hwj->hwfi", torch.linalg.inv(corners.mT), camera.rays())
    inverse_depth, hit = weights.sum(dim=-1).where((weights >= 0).all(dim=-1), 0).max(dim=-1)
    return inverse_depth.reciprocal().nan_to_num(posinf=0).float(), hit.where(inverse_depth > 0, -1)
