"""Moving features between points and voxels."""

from typing import Any

import torch
from torch import Tensor

from voxloom.errors import InputError
from voxloom.geometry.tensors import as_rows, as_tensor
from voxloom.geometry.voxels import Sites, SparseVoxels
from voxloom.ops.blend.function import Blend
from voxloom.ops.kernel_map.build import Window, build_map
from voxloom.ops.voxelization import voxelize

_CORNERS = Window((2, 2, 2))


def points_to_voxels(features: Any, inverse: Any, count: int) -> Tensor:
    """(count, C) means of (N, C) point features, given the (N,) voxel of each point. Empty voxels get zero."""
    features, inverse = as_tensor(features), as_tensor(inverse, torch.int64)
    if inverse.shape != features.shape[:1]:
        raise InputError(f"inverse must have shape ({len(features)},), not {tuple(inverse.shape)}.")
    members = inverse.new_zeros(count).index_add_(0, inverse, torch.ones_like(inverse))
    weights = members[inverse].to(torch.promote_types(features.dtype, torch.float32)).reciprocal()
    return Blend.apply(features, inverse[:, None], weights[:, None], count)


def voxels_to_points(voxels: SparseVoxels, positions: Any, *, batch: Any = None) -> Tensor:
    """Interpolate voxel features trilinearly.

    Args:
        voxels: Cell c covers `[c, c + 1)`, and its feature sits at `c + 0.5`.
        positions: (N, 3) points, in cells.
        batch: (N,) batch index of each point; 0 if None.

    Returns:
        (N, C) features. Weights are renormalised over the occupied corners; a point with none gets zero.
    """
    centred = as_rows(positions, 3, None, "positions").detach() - 0.5
    if not len(voxels):
        return voxels.features.sum(dim=0).expand(len(centred), -1)
    cells = voxelize(centred, 1.0, batch=batch)
    corners = build_map(voxels.sites, Sites(cells.coords, {"order": None}), _CORNERS)
    table = cells.first.new_full((8, len(cells.coords)), -1)
    for corner in range(8):
        sources, targets = corners.pairs(corner)
        table[corner, targets] = sources.long()
    rows = table.T.contiguous().index_select(0, cells.inverse)
    fraction = (centred - centred.floor()).T
    x, y, z = torch.stack([1 - fraction, fraction], dim=1)
    weights = (x[:, None, None] * y[None, :, None] * z[None, None, :]).flatten(0, 2).T * (rows >= 0)
    weights = weights / weights.sum(dim=1, keepdim=True).clamp(min=1e-12)
    return Blend.apply(voxels.features, rows.clamp(min=0), weights, None)
