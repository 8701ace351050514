"""Grouping points by sorting, in plain PyTorch."""

import torch
from torch import Tensor

from voxloom.ops.spatial import argsort, distinct_cells


def group_points(
    points: Tensor, low: Tensor, size: Tensor, grid: Tensor, most_voxels: int, most_points: int
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    device, axes = points.device, len(grid)
    cells = ((points[:, :axes] - low.to(device)) / size.to(device)).floor()
    inside = ((cells >= 0) & (cells < grid.to(device))).all(dim=1)
    cells = cells[inside].int().flip(1)
    first, cell_of_point = distinct_cells(torch.nn.functional.pad(cells, (4 - axes, 0)))
    order = argsort(first)[:most_voxels]
    number = torch.full_like(first, -1)
    number[order] = torch.arange(len(order), device=device)
    voxel_of_point = first.new_full((len(points),), -1)
    voxel_of_point[inside] = number[cell_of_point]

    # Sort the points by voxel. Each one's slot is then its rank within its voxel.
    kept = (voxel_of_point >= 0).nonzero()[:, 0]
    kept = kept[argsort(voxel_of_point[kept])]
    voxel = voxel_of_point[kept]
    counts = voxel.bincount(minlength=len(order))
    slot = torch.arange(len(kept), device=device) - (counts.cumsum(0) - counts)[voxel]
    fits = slot < most_points
    groups = points.new_zeros((len(order), most_points, points.shape[1]), dtype=torch.float32)
    groups[voxel[fits], slot[fits]] = points[kept[fits]].float()
    return groups, cells[first[order]], counts.clamp(max=most_points).int(), voxel_of_point
