"""The generative field: density from a pose code, and features from a garment code as well."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from voxloom.config import require
from voxloom.generate.camera import DISTANCE, Framing

_STARTING_DEPTH_OVER_WIDTH = 0.6


@dataclass(frozen=True, kw_only=True)
class FieldSettings:
    pose_size: int = 256
    garment_size: int = 256
    width: int = 128
    layers: int = 8
    octaves: int = 10
    direction_octaves: int = 4
    """0 makes the features the same from every direction."""
    features: int = 128

    def __post_init__(self) -> None:
        sizes = (self.pose_size, self.garment_size, self.width, self.layers, self.octaves, self.features)
        require(min(sizes) >= 1 and self.direction_octaves >= 0, "sizes must be positive.")


def encode(vectors: Tensor, octaves: int) -> Tensor:
    """(N, 6 * octaves) sines and cosines of (N, 3) vectors, which are halved first."""
    rates = 2.0 ** torch.arange(octaves, device=vectors.device) * (math.pi / 2)
    angles = (vectors[:, :, None] * rates).flatten(1)
    return torch.cat([angles.sin(), angles.cos()], dim=1)


class Field(nn.Module):
    """Points are packed rows in box coordinates, and `owner` gives each one's row among the codes.

    A `solid` field starts as the training set's mean outline, made round, and has a smooth density that never stops
    learning. The published one starts as fog, and is cut off by a ReLU.
    """

    outline: Tensor
    box: Tensor

    def __init__(self, settings: FieldSettings, framing: Framing, *, solid: bool) -> None:
        super().__init__()
        self.settings, self.framing, self.solid = settings, framing, solid
        width, inputs = settings.width, 6 * settings.octaves
        self.position, self.position_again = nn.Linear(inputs, width), nn.Linear(inputs, width)
        self.pose, self.pose_again = nn.Linear(settings.pose_size, width), nn.Linear(settings.pose_size, width)
        self.trunk = nn.ModuleList(nn.Linear(width, width) for _ in range(settings.layers - 1))
        self.density = nn.Linear(width, 1)
        self.mix, self.garment = nn.Linear(width, width), nn.Linear(settings.garment_size, width)
        self.direction = nn.Linear(6 * settings.direction_octaves, width) if settings.direction_octaves else None
        self.features = nn.Linear(width, settings.features)
        self.register_buffer("outline", torch.tensor(framing.outline or (0.5,)), persistent=False)
        self.register_buffer("box", torch.tensor(framing.box), persistent=False)
        if solid:
            for layer in (*self.trunk, self.mix, self.features):
                nn.init.kaiming_normal_(layer.weight)  # type: ignore[arg-type]
            nn.init.zeros_(self.density.weight)

    def shape(self, points: Tensor, owner: Tensor, pose: Tensor) -> tuple[Tensor, Tensor]:
        """(N,) densities, and the (N, width) activations that `describe` needs."""
        encoded = encode(points, self.settings.octaves)
        hidden = self.position(encoded).add_(self.pose(pose).index_select(0, owner)).relu_()
        for number, layer in enumerate(self.trunk, 1):
            hidden = layer(hidden).relu_()
            if number == self.settings.layers // 2:
                hidden = self.position_again(encoded).add_(self.pose_again(pose).index_select(0, owner)).add_(hidden)
        raw = self.density(hidden)[:, 0].float()
        if self.solid:
            ray_spacing = self.framing.pixel * self.framing.stride * DISTANCE
            return functional.softplus(2 * raw + self._start(points)) * (0.5 / ray_spacing), hidden
        return (raw + torch.randn_like(raw) if self.training else raw).relu(), hidden

    def describe(self, hidden: Tensor, directions: Tensor, owner: Tensor, garment: Tensor) -> Tensor:
        """(N, features) for points seen along (N, 3) directions."""
        mixed = self.mix(hidden).add_(self.garment(garment).index_select(0, owner))
        if self.direction is not None:
            mixed = mixed + self.direction(encode(functional.normalize(directions), self.settings.direction_octaves))
        return self.features(mixed.relu_())

    def _start(self, points: Tensor) -> Tensor:
        rows, (depth, width, _) = len(self.outline), self.framing.box
        at = ((points[:, 2] + 1) * rows / 2 - 0.5).clamp(0, rows - 1)
        below = at.long()
        reach = torch.lerp(self.outline[below], self.outline[(below + 1).clamp(max=rows - 1)], at - below)
        radius = ((points[:, 0] * depth / (_STARTING_DEPTH_OVER_WIDTH * width)) ** 2 + points[:, 1] ** 2 + 1e-6).sqrt()
        beyond = (points[:, 2].abs() - 1).relu()
        return (3 - 4 * radius / (1.2 * reach + 0.02) - 60 * beyond).clamp(min=-5)
