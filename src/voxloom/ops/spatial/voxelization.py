"""Gathering points into grid cells."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from voxloom.errors import InputError
from voxloom.geometry.tensors import as_rows, as_tensor
from voxloom.geometry.tracing import untraced
from voxloom.ops.spatial.keys import distinct_cells


@dataclass(frozen=True)
class Voxelization:
    """Which cells some points occupy."""

    coords: Tensor
    """(M, 4) int32: batch, x, y, z, sorted, which is the order that convolutions run fastest on."""
    first: Tensor
    """(M,) the first point in each cell."""
    inverse: Tensor
    """(N,) the cell of each point."""


@untraced
def voxelize(xyz: Any, voxel_size: float, *, batch: Any = None) -> Voxelization:
    """Find the cells `floor(xyz / voxel_size)` that some points occupy.

    Args:
        xyz: (N, 3) finite points, within 2^31 cells of the origin.
        voxel_size: A cell's edge, in the unit of `xyz`.
        batch: (N,) batch index of each point; 0 if None.

    Returns:
        The cells, on the device of `xyz`.
    """
    if not voxel_size > 0:
        raise InputError(f"voxel_size must be positive, not {voxel_size}.")
    cells = (as_rows(xyz, 3, None, "xyz").detach() / voxel_size).floor()
    if len(cells) and not float(cells.abs().max()) < 2**31:
        raise InputError(
            f"Some points are not finite, or lie more than 2^31 voxels of {voxel_size} from the origin. "
            "Drop invalid points and subtract an origin first."
        )
    coords = cells.new_zeros((len(cells), 4), dtype=torch.int32)
    coords[:, 1:] = cells
    if batch is not None:
        coords[:, 0] = batch_indices(batch, cells)
    first, inverse = distinct_cells(coords)
    return Voxelization(coords[first], first, inverse)


def batch_indices(batch: Any, points: Tensor) -> Tensor:
    """`batch` as (N,) int64 beside some points. One index serves them all, and None is 0."""
    indices = points.new_zeros((), dtype=torch.int64) if batch is None else as_tensor(batch, torch.int64)
    if indices.shape not in ((), (len(points),)):
        raise InputError(f"batch must have shape ({len(points)},), one index a point, not {tuple(indices.shape)}.")
    return indices.to(points.device).expand(len(points))
