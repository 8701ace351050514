"""Moving features between points and voxels."""

from typing import Any

import torch
from torch import Tensor

from voxloom.errors import InputError
from voxloom.geometry.tensors import as_rows, as_tensor
from voxloom.geometry.tracing import untraced
from voxloom.geometry.voxels import SparseVoxels
from voxloom.ops.blend import Blend
from voxloom.ops.kernel_map import rows_around
from voxloom.ops.spatial import batch_indices

_FAR = 2.0**32


@untraced
def points_to_voxels(features: Any, inverse: Any, count: int) -> Tensor:
    """Average point features in voxels. Gradients reach the features.

    Args:
        features: (N, C), a row for each point.
        inverse: (N,) the voxel of each point, as `voxelize` gives it.
        count: The number of voxels.

    Returns:
        (count, C) means. Empty voxels get zero.
    """
    features, inverse = as_tensor(features), as_tensor(inverse, torch.int64)
    if features.ndim != 2:
        raise InputError(f"features must have shape (N, C), not {tuple(features.shape)}.")
    if inverse.shape != features.shape[:1]:
        raise InputError(f"inverse must have shape ({len(features)},), not {tuple(inverse.shape)}.")
    if inverse.is_cpu and len(inverse) and not 0 <= int(inverse.min()) <= int(inverse.max()) < count:
        raise InputError(f"inverse must hold voxel rows from 0 to {count - 1}. Pass the count that it was made with.")
    inverse = inverse.to(features.device)
    members = inverse.new_zeros(count).index_add_(0, inverse, torch.ones_like(inverse))
    weights = members[inverse].to(torch.promote_types(features.dtype, torch.float32)).reciprocal()
    return _blend(features, inverse[:, None], weights[:, None], count)


@untraced
def voxels_to_points(voxels: SparseVoxels, positions: Any, *, batch: Any = None) -> Tensor:
    """Interpolate voxel features trilinearly.

    Args:
        voxels: Cell c covers `[c, c + 1)`, and its feature sits at `c + 0.5`.
        positions: (N, 3) points, in cells.
        batch: (N,) batch index of each point; 0 if None.

    Returns:
        (N, C) features. Weights are renormalised over the occupied corners; a point with none gets zero.
    """
    positions = as_rows(positions, 3, None, "positions").detach()
    centred = positions.to(voxels.features.device, torch.promote_types(positions.dtype, torch.float32)) - 0.5
    if centred.is_cpu and not bool(centred.isfinite().all()):
        raise InputError("Some positions are not finite. Drop invalid points first.")
    if not len(voxels):
        return voxels.features.sum(dim=0).expand(len(centred), -1)
    # The rows of the eight voxels around each point, or -1, and then their trilinear weights.
    cells = torch.cat([batch_indices(batch, centred)[:, None], centred.floor().clamp(-_FAR, _FAR).long()], dim=1)
    rows = rows_around(voxels.sites, cells, 2).T.to(torch.int64, memory_format=torch.contiguous_format)
    fraction = (centred - centred.floor()).T
    x, y, z = torch.stack([1 - fraction, fraction], dim=1)
    weights = (x[:, None, None] * y[None, :, None] * z[None, None, :]).flatten(0, 2).T * (rows >= 0)
    weights = weights / weights.sum(dim=1, keepdim=True).clamp(min=1e-12)
    return _blend(voxels.features, rows.clamp(min=0), weights, None)


def _blend(values: Tensor, rows: Tensor, weights: Tensor, count: int | None) -> Tensor:
    """In at least float32: a voxel or its gradient sums thousands of points, and a bfloat16 sum stalls after 256."""
    out = Blend.apply(values.to(torch.promote_types(values.dtype, torch.float32)), rows, weights, count)
    return out.to(values.dtype) if values.is_floating_point() else out
