"""Fitting the box and its placements to a dataset's masks, so that samples line up with the training set."""

import math
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from voxloom.generate.layout.camera import DISTANCE, MARGIN, Framing

_DEPTH_OVER_WIDTH = 0.7
_RAYS_PER_SAMPLE = 1.6
_OUTLINE_ROWS = 32
_HULL_ROOM = 0.1


def measure(masks: Tensor, framing: Framing) -> tuple[Tensor, Tensor]:
    """The (B, 3) world centres and (B,) half-heights of the figures in (B, H, W) masks, which may be soft."""
    height, width = masks.shape[1:]
    unit = framing.pixel * DISTANCE
    filled = masks.amax(dim=2)
    filled = (filled >= 0.5 * filled.amax(dim=1, keepdim=True)).float()
    top, bottom = filled.argmax(dim=1), height - filled.flip(1).argmax(dim=1)
    columns = masks.sum(dim=1) + 1e-6
    across = (columns * (torch.arange(width, device=masks.device) + 0.5)).sum(dim=1) / columns.sum(dim=1)
    centres = torch.stack([torch.zeros_like(across), across - width / 2, (height - top - bottom) / 2], dim=1)
    return centres * unit, (bottom - top) * unit / 2


def place(masks: Tensor, framing: Framing) -> tuple[Tensor, Tensor]:
    """The (B, 3) translations and (B,) scales that put the box around the figures in (B, H, W) masks."""
    centres, halves = measure(masks, framing)
    return centres, (halves / framing.box[2]).clamp(0.25, 2.0)


def crop_to_box(planes: Tensor, framing: Framing, size: tuple[int, int]) -> Tensor:
    """The parts of (B, K, H, W) planes, without the background, seen through each figure's own box."""
    centres, scales = place(1 - planes[:, 0], framing)
    half_height, half_width = (side * framing.pixel * DISTANCE / 2 for side in framing.frame)
    zero = torch.zeros_like(scales)
    across = [scales * framing.box[1] / half_width, zero, centres[:, 1] / half_width]
    down = [zero, scales * framing.box[2] / half_height, -centres[:, 2] / half_height]
    transforms = torch.stack([*across, *down], dim=1).view(-1, 2, 3)
    grid = functional.affine_grid(transforms, [len(planes), 1, 2 * size[0], 2 * size[1]], align_corners=False)
    return functional.avg_pool2d(functional.grid_sample(planes[:, 1:], grid, align_corners=False), 2)


def fit_framing(masks: Tensor, framing: Framing) -> Framing:
    """`framing` with the box, placements and depth range that suit (N, H, W) masks."""
    centres, halves = measure(masks, framing)
    unit, height = framing.pixel * DISTANCE, float(halves.median())
    scales = halves / height
    across = (torch.arange(masks.shape[2]) + 0.5 - masks.shape[2] / 2) * unit
    reach = ((across - centres[:, 1:2]).abs() * (masks.amax(dim=1) > 0.25)).amax(dim=1) + unit
    width = float((reach / scales).quantile(0.95))
    # A uniform draw as wide as the middle 90% has about the spread of a bell-shaped one.
    low, high = torch.cat([centres, scales[:, None]], dim=1).quantile(torch.tensor([0.05, 0.95]), dim=0)
    box = (_DEPTH_OVER_WIDTH * width, width, height)
    centre, shift = ((high + low) / 2)[:3].tolist(), ((high - low) / 2)[:3].tolist()
    radius = MARGIN * float(high[3]) * max(width, height)
    samples = max(16, math.ceil(2 * radius / (_RAYS_PER_SAMPLE * unit * framing.stride)) + 1)
    fitted = replace(
        framing,
        box=box,
        scales=(float(low[3]), float(high[3])),
        centre=tuple(centre),
        shift=tuple(shift),
        depths=(DISTANCE - radius, DISTANCE + radius),
        samples=samples,
    )
    crops = crop_to_box(torch.stack([1 - masks, masks], dim=1), fitted, (_OUTLINE_ROWS, _OUTLINE_ROWS))[:, 0].flip(1)
    return replace(fitted, outline=tuple(crops.mean(dim=(0, 2)).tolist()), hull=tuple(_hull(crops).tolist()))


def _hull(crops: Tensor) -> Tensor:
    """For each row of (N, R, C) masks seen through their boxes, the reach that few exceed there or in the next rows."""
    columns = crops.shape[2]
    distance = (torch.arange(columns) + 0.5 - columns / 2).abs() * 2 / columns
    reach = (distance * (crops > 0.25)).amax(dim=2).quantile(0.95, dim=0)
    return (functional.max_pool1d(reach[None], 3, 1, 1)[0] + _HULL_ROOM).clamp(max=MARGIN)
