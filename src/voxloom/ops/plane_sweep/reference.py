"""Plane sweeping and semi-global matching (Hirschmüller, 2008) in plain PyTorch."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

RADIUS = 3
"""Of the matching window. Costs cover the pixels whose window is inside the image."""
NOISE = (1 / 255) ** 2
"""Added to variances, so that a blank window matches nothing."""
DOUBT = 0.5
"""How many views' worth of no match every cost starts from, so that one lucky view counts for less than several."""


@dataclass(frozen=True)
class Planes:
    """The surfaces to try. Surface `d` has the inverse depth `base + steps[d] * gain`."""

    base: Tensor
    """(H, W)."""
    gain: Tensor
    """(H, W)."""
    steps: Tensor
    """(D,) evenly spaced."""


def window_mean(image: Tensor) -> Tensor:
    return functional.avg_pool2d(image[None], 2 * RADIUS + 1, stride=1)[0]


def sweep(image: Tensor, sources: Sequence[Tensor], warps: Tensor, planes: Planes) -> Tensor:
    """One minus the normalised cross-correlation, cut off at 1 and averaged over the sources that see a pixel.

    Args:
        image: (H, W) float32 grey values around zero.
        sources: S such images, of any sizes.
        warps: (S, 3, 4), from (column, row, 1, 1 / depth) in `image` to homogeneous pixels of each source.
        planes: D surfaces.

    Returns:
        (H - 2 * RADIUS, D, W - 2 * RADIUS) costs.
    """
    rows, columns = torch.meshgrid(*(torch.arange(side).to(image) for side in image.shape), indexing="ij")
    pixels, mean = torch.stack([columns, rows, torch.ones_like(rows)], dim=-1), window_mean(image)
    variance = window_mean(image * image) - mean * mean + NOISE
    inverse_depth = planes.base + planes.steps[:, None, None] * planes.gain
    total, count = torch.zeros(()), torch.zeros(())
    for source, warp in zip(sources, warps.to(image), strict=True):
        scaled = pixels @ warp[:, :3].T + inverse_depth[..., None] * warp[:, 3]
        places = scaled[..., :2] / scaled[..., 2:] / (image.new_tensor(source.shape[::-1]) - 1) * 2 - 1
        seen = ((places.abs() <= 1).all(dim=-1) & (scaled[..., 2] > 0))[:, RADIUS:-RADIUS, RADIUS:-RADIUS]
        batch = source.expand(len(places), 1, -1, -1)
        warped = functional.grid_sample(batch, places, padding_mode="border", align_corners=True)[:, 0]
        other = window_mean(warped)
        spread = (variance * (window_mean(warped * warped) - other * other + NOISE)).sqrt()
        total = total + seen * ((window_mean(warped * image) - other * mean) / spread).clamp(min=0)
        count = count + seen
    return (1 - total / (count + DOUBT)).transpose(0, 1).contiguous()


def smooth(costs: Tensor, step: float, jump: float) -> Tensor:
    """The sum of the cheapest paths to each of (H, D, W) costs from above, below, left and right.

    A path pays `step` to move by one plane from a pixel to the next, and `jump` to move further.
    """
    total = torch.zeros_like(costs)
    for along, out in ((costs, total), (costs.transpose(0, 2), total.transpose(0, 2))):
        for order in (range(len(along)), reversed(range(len(along)))):
            path = torch.zeros_like(along[0])
            for line in order:
                padded = functional.pad(path, (0, 0, 1, 1), value=torch.inf)
                moved = torch.minimum(padded[2:], padded[:-2]) + step
                path = along[line] + torch.minimum(path, moved).minimum(path.amin(dim=0) + jump) - path.amin(dim=0)
                out[line] += path
    return total
