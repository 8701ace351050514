"""What both of SARNet's branches use: small layers on channels-last features, and levelled coordinates."""

import torch
from torch import Tensor, nn

AXES = 2
TYPICAL_RANGE = 10.0
"""Metres. Dividing positions by it gives them the scale of other features."""
_ROUNDS = 3
_GROUND_SHARE = 0.2


class Dense(nn.Module):
    """Linear, batch normalisation and a leaky ReLU on the last axis. A slope of 0 is ReLU, and 1 is no activation."""

    def __init__(self, inputs: int, outputs: int, slope: float = 0.0) -> None:
        super().__init__()
        self.linear, self.norm, self.slope = nn.Linear(inputs, outputs, bias=False), nn.BatchNorm1d(outputs), slope

    def forward(self, features: Tensor) -> Tensor:
        return self.finish(self.linear(features))

    def finish(self, mapped: Tensor) -> Tensor:
        """The rest of the layer, for a caller that has applied `linear` in a cheaper way."""
        normal = self.norm(mapped.flatten(0, -2))
        return (normal if self.slope == 1 else nn.functional.leaky_relu_(normal, self.slope)).view(mapped.shape)


def gather(features: Tensor, rows: Tensor) -> Tensor:
    """(B, ..., C): the (B, ...) rows of each cloud's (B, N, C) features."""
    offsets = torch.arange(len(rows), device=rows.device) * features.shape[1]
    flat = (rows.flatten(1) + offsets[:, None]).flatten()
    return features.flatten(0, 1).index_select(0, flat).view(*rows.shape, -1)


def range_and_height(xyz: Tensor) -> Tensor:
    """(B, N, 2) of (B, N, 3) clouds: distance from the middle along the dominant plane, and height above its ground.

    No turn, tilt or shift changes them. The plane is a reweighted least-squares fit, whose upper side z points to.
    """
    weights = torch.ones_like(xyz[..., :1])
    for _ in range(_ROUNDS):
        offsets = xyz - (weights * xyz).sum(dim=1, keepdim=True) / weights.sum(dim=1, keepdim=True)
        up = torch.linalg.eigh((weights * offsets).mT @ offsets).eigenvectors[..., :1]
        heights = offsets @ up.where(up[:, 2:] >= 0, -up)
        weights = 1 / (1 + heights.square())
    ranges = (offsets.square().sum(dim=-1, keepdim=True) - heights.square()).clamp(min=0).sqrt()
    ground = heights.quantile(_GROUND_SHARE, dim=1, keepdim=True)
    return torch.cat([ranges / TYPICAL_RANGE, heights - ground], dim=-1)
