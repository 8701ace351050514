"""Methods that learn nothing. A score that they pass says nothing about a model."""

import torch
from torch import Tensor

from voxloom.metrics.layouts import area_shares

_PURITY = 8
"""The power of a class's share with which a pixel counts towards its colour."""


def noise_filled_outlines(known: Tensor, count: int, seed: int) -> Tensor:
    """`count` times the mean outline of (N, H, W) maps, shifted as they are, and filled with random labels."""
    generator, masks = torch.Generator().manual_seed(seed), (known > 0).float()
    mean = masks.mean(dim=0)
    outline = mean >= mean.flatten().topk(max(1, round(float(mean.sum())))).values[-1]
    columns = masks.sum(dim=1)
    middles = (columns * torch.arange(known.shape[2])).sum(dim=1) / columns.sum(dim=1).clamp(min=1)
    shifts = (middles - middles.mean()).round().long()[torch.randint(len(known), (count,), generator=generator)]
    outlines = torch.stack([outline.roll(shift, dims=1) for shift in shifts.tolist()])
    shares = area_shares(known, max(2, int(known.max()) + 1)) + 1e-9
    labels = 1 + torch.multinomial(shares, outlines.numel(), replacement=True, generator=generator)
    return labels.view(outlines.shape) * outlines


def copies(known: Tensor, count: int, seed: int) -> Tensor:
    """`count` of (N, H, W) maps, with none twice before all have come."""
    order = torch.randperm(len(known), generator=torch.Generator().manual_seed(seed))
    return known[order[torch.arange(count) % len(known)]].long()


def part_colors(photos: Tensor, planes: Tensor) -> Tensor:
    """(B, K, 3) the mean colour of each class in each photograph, over the pixels that are nearly all of it."""
    weights = planes.double() ** _PURITY
    sums = torch.einsum("bkhw,bchw->bkc", weights, photos.double())
    return (sums / weights.sum(dim=(2, 3))[..., None].clamp(min=1e-100)).float()


def flat_fill(photos: Tensor, planes: Tensor) -> Tensor:
    """(B, 3, H, W) photographs with each class of their (B, K, H, W) planes in its own mean colour."""
    return torch.einsum("bkhw,bkc->bchw", planes, part_colors(photos, planes))
