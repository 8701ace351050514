"""Back-projection in plain PyTorch."""

import math

import torch
from torch import Tensor


def back_project(features: Tensor, projections: Tensor, shape: tuple[int, int, int]) -> tuple[Tensor, Tensor]:
    """See `function.back_project`."""
    _, channels, height, width = features.shape
    i, j, k = (torch.arange(side, device=features.device, dtype=torch.float32) for side in shape)
    total = features.new_zeros(math.prod(shape), channels, dtype=torch.promote_types(features.dtype, torch.float32))
    count = features.new_zeros(shape, dtype=torch.float32)
    for image, projection in zip(features.permute(0, 2, 3, 1), projections.to(count), strict=True):
        x, y, z = (row[0] * i[:, None, None] + row[1] * j[:, None] + row[3] + row[2] * k for row in projection)
        columns, rows = x / z + 0.5, y / z + 0.5
        seen = (z > 0) & (columns >= 0) & (columns < width) & (rows >= 0) & (rows < height)
        voxels = seen.flatten().nonzero()[:, 0]
        pixels = rows.flatten()[voxels].long() * width + columns.flatten()[voxels].long()
        total.index_put_((voxels,), image.flatten(0, 1).to(total.dtype)[pixels], accumulate=True)
        count += seen
    return total.T.unflatten(1, shape), count
