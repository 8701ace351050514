"""Outfits: which parts a figure wears, and how much of it each covers.

A Gaussian code has no gaps, so between trousers and a skirt it must draw some of each. Outfits are instead drawn from
those of the training set, and a part that the outfit lacks is kept off the map.
"""

import torch
from torch import Tensor, nn

from voxloom.geometry.arrays import spread

_OUTFITS = 512
_ALWAYS_WORN = 0.75
"""A part on more of the maps, such as skin or a face, is missing from the rest only because it is out of sight."""
_SCALE = 4.0
"""On the root of a part's share, which gives amounts about the size of the other codes."""
_LEAST_AMOUNT = 0.25
_ABSENT_LOGIT = -12.0


class Wardrobe(nn.Module):
    """An outfit is one amount for each part: 0 if it is not worn, and 1 for a part that everybody has."""

    outfits: Tensor
    optional: Tensor

    def __init__(self, parts: int) -> None:
        super().__init__()
        self.register_buffer("outfits", torch.ones(_OUTFITS, parts))
        self.register_buffer("optional", torch.zeros(parts, dtype=torch.bool))

    def fit(self, planes: Tensor) -> None:
        """Keep the outfits of (N, K, H, W) planes."""
        planes = planes.to(self.outfits.device)
        worn = planes[:, 1:].sum(dim=(2, 3)) > 0
        self.optional.copy_(worn.float().mean(dim=0) < _ALWAYS_WORN)
        found = self.read(planes[spread(len(planes), _OUTFITS)])
        self.outfits.copy_(found[torch.arange(_OUTFITS) % len(found)])

    def read(self, planes: Tensor) -> Tensor:
        """The (B, K - 1) outfits of (B, K, H, W) planes."""
        areas = planes[:, 1:].sum(dim=(2, 3))
        shares = areas / areas.sum(dim=1, keepdim=True).clamp(min=1e-6)
        return torch.where(self.optional, _SCALE * shares.sqrt(), 1.0)

    def draw(self, count: int, generator: torch.Generator | None = None) -> Tensor:
        """(count, K - 1) outfits, on the CPU."""
        return self.outfits.cpu()[torch.randint(_OUTFITS, (count,), generator=generator)]


def absence_logits(outfits: Tensor) -> Tensor:
    """(B, K - 1, 1, 1) to add to the parts' logits. A part fades in as its amount grows, so that morphs are smooth."""
    return _ABSENT_LOGIT * (1 - outfits / _LEAST_AMOUNT).clamp(0, 1)[:, :, None, None]
