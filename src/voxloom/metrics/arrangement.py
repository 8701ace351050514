"""How the parts of label maps are arranged. Maps are (N, H, W) class indices, with 0 for the background."""

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

_HEIGHTS = 8
_WORN = 0.02
"""The share of a figure from which a part counts as one of its outfit."""
_SHINS = (0.78, 0.92)
"""As shares of a figure's height, from its top."""


def adjacency(maps: Tensor, classes: int) -> Tensor:
    """(N, 2 * classes^2) shares of the pairs of neighbouring pixels on a figure: by their classes, down and across."""
    maps = maps.long()
    down = classes * maps[:, :-1] + maps[:, 1:]
    across = classes * maps[:, :, :-1].minimum(maps[:, :, 1:]) + maps[:, :, :-1].maximum(maps[:, :, 1:])
    counts = torch.stack([_count(pairs, pairs > 0, classes**2) for pairs in (down, across)], dim=1)
    return _shares(counts.flatten(1))


def placement(maps: Tensor, classes: int) -> Tensor:
    """(N, 8 * classes) shares of a figure, by eighth of its height and by class."""
    bands = (_heights(maps) * _HEIGHTS).long().clamp(0, _HEIGHTS - 1)
    return _shares(_count(classes * bands[:, :, None] + maps, maps > 0, _HEIGHTS * classes))


def descriptors(maps: Tensor, classes: int) -> Tensor:
    """(N, D) features that need no network. Their distances are Hellinger's, of `adjacency` and `placement`."""
    return torch.cat([adjacency(maps, classes), placement(maps, classes)], dim=1).sqrt()


def total_variation(first: Tensor, second: Tensor) -> float:
    """Between the means of two sets of (N, D) shares: 0 if they are alike, and 1 if they have nothing in common."""
    return float((first.mean(dim=0) - second.mean(dim=0)).abs().sum() / 2)


def fragments(maps: Tensor) -> float:
    """The mean number of patches of one class in a figure, where pixels join by edges or corners."""
    within_a_map = np.pad(np.ones((1, 3, 3)), [(1, 1), (0, 0), (0, 0)])
    parts = (label for label in maps.unique().tolist() if label)
    return sum(ndimage.label((maps == label).numpy(), within_a_map)[1] for label in parts) / len(maps)


def leg_shares(maps: Tensor) -> tuple[float, float]:
    """The shares of figures that have two separate legs, and more than two, in most rows at the height of the shins."""
    figure, heights = maps > 0, _heights(maps)
    runs = figure[:, :, 0] + (figure[:, :, 1:] & ~figure[:, :, :-1]).sum(dim=2)
    shins = (heights >= _SHINS[0]) & (heights <= _SHINS[1])
    two, more = ((shins & rows).sum(dim=1) > shins.sum(dim=1) / 2 for rows in (runs == 2, runs > 2))
    return float(two.float().mean()), float(more.float().mean())


def known_outfit_share(maps: Tensor, known: Tensor, classes: int) -> float:
    """The share of maps whose set of parts is that of one of the `known` maps."""
    ours, theirs = (_shares(_count(each.long(), each > 0, classes)) >= _WORN for each in (maps, known))
    outfits = set(map(tuple, theirs.tolist()))
    return sum(tuple(outfit) in outfits for outfit in ours.tolist()) / len(maps)


def _heights(maps: Tensor) -> Tensor:
    """(N, H) each row's place in its figure: 0 at the top, and 1 at the bottom."""
    filled = (maps > 0).any(dim=2).byte()
    top, bottom = filled.argmax(dim=1, keepdim=True), maps.shape[1] - filled.flip(1).argmax(dim=1, keepdim=True)
    return (torch.arange(maps.shape[1]) + 0.5 - top) / (bottom - top)


def _count(bins: Tensor, counted: Tensor, size: int) -> Tensor:
    return torch.zeros(len(bins), size).scatter_add_(1, bins.flatten(1), counted.flatten(1).float())


def _shares(counts: Tensor) -> Tensor:
    return counts / counts.sum(dim=1, keepdim=True).clamp(min=1)
