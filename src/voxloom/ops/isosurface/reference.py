"""Marching cubes in plain PyTorch."""

import torch
from torch import Tensor

from voxloom.ops.isosurface.table import CORNERS, EDGES, triangle_table


def marching_cubes(values: Tensor, level: float) -> tuple[Tensor, Tensor]:
    """See `function.marching_cubes`."""
    device, cells = values.device, [side - 1 for side in values.shape]
    counts, table = (torch.from_numpy(part).long().to(device) for part in triangle_table())
    cases = torch.zeros(cells, dtype=torch.uint8, device=device)
    known = torch.ones_like(cases, dtype=torch.bool)
    for bit, (x, y, z) in enumerate(CORNERS.tolist()):
        corner = values[x : x + cells[0], y : y + cells[1], z : z + cells[2]]
        cases |= (corner < level).to(torch.uint8) << bit
        known &= corner.isfinite()
    crossed = known & (cases > 0) & (cases < 255)
    cases = cases[crossed].long()
    cell, slot = torch.nonzero(torch.arange(5, device=device) < counts[cases, None], as_tuple=True)
    edges = torch.from_numpy(EDGES).to(device)[table[cases[cell], slot]]
    edges[..., :3] += crossed.nonzero()[cell, None]
    strides = torch.tensor([values.shape[1] * values.shape[2] * 3, values.shape[2] * 3, 3, 1], device=device)
    keys, faces = torch.unique((edges * strides).sum(dim=-1), return_inverse=True)
    start = torch.stack(torch.unravel_index(keys // 3, values.shape), dim=-1)
    step = torch.eye(3, dtype=torch.int64, device=device)[keys % 3]
    first, second = values[start.unbind(-1)], values[(start + step).unbind(-1)]
    return start + step * ((level - first) / (second - first))[:, None], faces
