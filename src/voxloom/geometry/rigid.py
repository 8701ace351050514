"""Rigid transforms as (..., 4, 4) tensors named `a_from_b`. Every function broadcasts and is differentiable."""

import numpy as np
import torch
from torch import Tensor


def transform_points(a_from_b: Tensor, xyz: Tensor) -> Tensor:
    """(..., N, 3) points of frame b in frame a, in the points' own type."""
    a_from_b = a_from_b.to(xyz)
    return xyz @ a_from_b[..., :3, :3].mT + a_from_b[..., None, :3, 3]


def from_rotation_translation(rotation: Tensor, translation: Tensor) -> Tensor:
    """The transform that applies a (..., 3, 3) rotation and then adds a (..., 3) translation."""
    batch = np.broadcast_shapes(rotation.shape[:-2], translation.shape[:-1])  # Torch's own takes a second to import.
    pose = rotation.new_zeros(*batch, 4, 4)
    pose[..., :3, :3], pose[..., :3, 3], pose[..., 3, 3] = rotation, translation, 1
    return pose


def invert(a_from_b: Tensor) -> Tensor:
    """`b_from_a`."""
    rotation = a_from_b[..., :3, :3].mT
    return from_rotation_translation(rotation, -(rotation @ a_from_b[..., :3, 3:])[..., 0])


def rotation_angle(rotation: Tensor) -> Tensor:
    """(...) radians in 0..pi, of rotations or of whole transforms. Unlike an arccosine, it is exact near zero."""
    r = rotation[..., :3, :3]
    skew = torch.stack([r[..., 2, 1] - r[..., 1, 2], r[..., 0, 2] - r[..., 2, 0], r[..., 1, 0] - r[..., 0, 1]], dim=-1)
    return torch.atan2(skew.norm(dim=-1), r.diagonal(dim1=-2, dim2=-1).sum(dim=-1) - 1)


def pose_errors(estimate: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
    """The angle between two transforms' rotations, in radians, and the distance between their translations."""
    angle = rotation_angle(truth[..., :3, :3].mT @ estimate[..., :3, :3])
    return angle, (estimate[..., :3, 3] - truth[..., :3, 3]).norm(dim=-1)


def rotation_from_quaternion(wxyz: Tensor) -> Tensor:
    """(..., 3, 3) rotations of (..., 4) quaternions, scalar first, of any length but zero."""
    w, x, y, z = (wxyz / wxyz.norm(dim=-1, keepdim=True)).unbind(dim=-1)
    entries = [
        *(1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y)),
        *(2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x)),
        *(2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)),
    ]
    return torch.stack(entries, dim=-1).unflatten(-1, (3, 3))


def rotation_from_axis_angle(axis_angle: Tensor) -> Tensor:
    """(..., 3, 3) rotations about (..., 3) vectors, by their length in radians."""
    angle = axis_angle.norm(dim=-1, keepdim=True)
    vector = axis_angle * torch.sinc(angle / (2 * torch.pi)) / 2
    return rotation_from_quaternion(torch.cat([torch.cos(angle / 2), vector], dim=-1))


def nearest_rotation(matrix: Tensor) -> Tensor:
    """The proper rotation closest to each (..., 3, 3) matrix."""
    u, _, vt = torch.linalg.svd(matrix)
    sign = torch.linalg.det(u @ vt).detach().sign()
    return (u * torch.stack([torch.ones_like(sign), torch.ones_like(sign), sign], dim=-1)[..., None, :]) @ vt


def fit_rigid(source: Tensor, target: Tensor, weights: Tensor) -> Tensor:
    """The `target_from_source` that best moves (..., N, 3) points onto their partners, given (..., N) weights.

    Where the sums are not finite, as when every weight is zero, it is the identity.
    """
    total = weights.sum(dim=-1, keepdim=True)
    shares = (weights / total.clamp(min=torch.finfo(total.dtype).tiny))[..., None]
    here, there = (shares * source).sum(dim=-2), (shares * target).sum(dim=-2)
    covariance = (shares * (target - there[..., None, :])).mT @ (source - here[..., None, :])
    solvable = (covariance.isfinite().all(dim=-1).all(dim=-1) & (total[..., 0] > 0))[..., None]
    # Distinct singular values keep the stand-in's gradient finite.
    stand_in = torch.diag(torch.arange(3, 0, -1, dtype=covariance.dtype, device=covariance.device))
    rotation = nearest_rotation(covariance.where(solvable[..., None], stand_in))
    return from_rotation_translation(rotation, (there - (rotation @ here[..., None])[..., 0]).where(solvable, 0))
