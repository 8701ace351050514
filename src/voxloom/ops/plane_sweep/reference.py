"""Plane sweeping and semi-global matching (Hirschmüller, 2008) in plain PyTorch."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

RADIUS = 3
"""Of the matching window. Costs cover the pixels whose window is inside the image."""
MIDDLE = 128
"""Taken off grey levels, so that their squares stay small."""
NOISE = 1.0
"""Added to the variances of grey levels, so that a blank window matches nothing."""
DOUBT = 0.5
"""How many views' worth of no match every cost starts from, so that one lucky view counts for less than several."""
PATCH, SEARCH = 5, 6
"""The radii of a patch and of the search for it, in pixels."""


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
        image: (H, W) uint8 grey levels.
        sources: S such images, of any sizes.
        warps: (S, 3, 4), from (column, row, 1, 1 / depth) in `image` to homogeneous pixels of each source.
        planes: D surfaces.

    Returns:
        (H - 2 * RADIUS, W - 2 * RADIUS, D) costs.
    """
    image, sources = image.double() - MIDDLE, [source.double() - MIDDLE for source in sources]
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
    return (1 - total / (count + DOUBT)).permute(1, 2, 0).float().contiguous()


def smooth(costs: Tensor, step: float, jump: float) -> Tensor:
    """The sum of the cheapest paths to each of (H, W, D) costs from above, below, left and right.

    A path pays `step` to move by one plane from a pixel to the next, and `jump` to move further.
    """
    total = torch.zeros_like(costs)
    for along, out in ((costs, total), (costs.transpose(0, 1), total.transpose(0, 1))):
        for order in (range(len(along)), reversed(range(len(along)))):
            path = torch.zeros_like(along[0])
            for line in order:
                padded, lowest = functional.pad(path, (1, 1), value=torch.inf), path.amin(dim=1, keepdim=True)
                moved = torch.minimum(padded[:, 2:], padded[:, :-2]) + step
                path = along[line] + torch.minimum(path, moved).minimum(lowest + jump) - lowest
                out[line] += path
    return total


def cheapest(totals: Tensor, costs: Tensor) -> tuple[Tensor, Tensor]:
    """The (H, W) fractional plane where (H, W, D) totals are lowest, and its correlation. Zeros if it is at an end."""
    best = totals.argmin(dim=-1, keepdim=True)
    plane = best.clamp(1, totals.shape[-1] - 2)
    # The minimum of the parabola through the best plane and its two neighbours.
    before, at, after = (totals.gather(-1, plane + offset) for offset in (-1, 0, 1))
    shift = (before - after) / (2 * (before + after - 2 * at)).clamp(min=1e-6)
    return ((plane + shift) * (best == plane))[..., 0], ((1 - costs.gather(-1, plane)) * (best == plane))[..., 0]


def search_patches(patches: Tensor, image: Tensor, centres: Tensor, axes: Tensor) -> Tensor:
    """The normalised cross-correlation of each patch at every whole shift around where it is expected.

    Args:
        patches: (K, 2 * PATCH + 1, 2 * PATCH + 1), each with a mean of zero and a norm of one.
        image: (H, W) uint8 grey levels.
        centres: (K, 3) homogeneous pixels of the image.
        axes: (3, 2), what a step along a patch's row, and one down its column, add to a centre.

    Returns:
        (K, 2 * SEARCH + 1, 2 * SEARCH + 1) scores.
    """
    steps = torch.arange(-PATCH - SEARCH, PATCH + SEARCH + 1.0).double()
    offsets = torch.stack(torch.meshgrid(steps, steps, indexing="xy"), dim=-1)
    homogeneous = centres[:, None, None] + offsets @ axes.double().T
    places = homogeneous[..., :2] / homogeneous[..., 2:] / (torch.tensor(image.shape[::-1]) - 1) * 2 - 1
    batch = image.double().expand(len(places), 1, -1, -1)
    windows = functional.unfold(
        functional.grid_sample(batch, places, padding_mode="border", align_corners=True), 2 * PATCH + 1
    )
    spread = (windows - windows.mean(dim=1, keepdim=True)).norm(dim=1).clamp(min=1)
    scores = (windows * patches.flatten(1)[..., None]).sum(dim=1) / spread
    return scores.unflatten(1, (2 * SEARCH + 1, -1)).float()


def count_agreement(depth: Tensor, others: list[Tensor], warps: Tensor, tolerance: float) -> tuple[Tensor, Tensor]:
    """How many other depth maps each depth lands on, and the sum of the shares by which those lie further.

    Args:
        depth: (H, W) float32, zero where unknown.
        others: S such maps, of any sizes.
        warps: (S, 3, 4), from (column, row, 1, 1 / depth) in `depth` to homogeneous pixels of each other map.
        tolerance: The largest share that still agrees.
    """
    rows, columns = torch.meshgrid(*map(torch.arange, depth.shape), indexing="ij")
    points = torch.stack([columns * depth, rows * depth, depth, torch.ones_like(depth)], dim=-1)
    votes, errors = torch.zeros_like(depth), torch.zeros_like(depth)
    for other, warp in zip(others, warps.float(), strict=True):
        x, y, z = (points @ warp.T).unbind(dim=-1)
        column, row = (x / z + 0.5).floor(), (y / z + 0.5).floor()
        seen = (depth > 0) & (z > 0) & (column >= 0) & (column < other.shape[1]) & (row >= 0) & (row < len(other))
        error = other[row.where(seen, 0).long(), column.where(seen, 0).long()] / z - 1
        agrees = seen & (error.abs() < tolerance)
        votes += agrees
        errors += error.where(agrees, 0)
    return votes, errors
