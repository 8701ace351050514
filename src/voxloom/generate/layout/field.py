"""The generative field: density from a pose code, and features from a garment code as well."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from voxloom.config import require
from voxloom.generate.layout.framing import DISTANCE, MARGIN, Framing

_STARTING_DEPTH_OVER_WIDTH = 0.6
_STEPS_BETWEEN_BANDS = 8
_BANDED_RATE = 0.5
_BENDING = 0.05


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
    mapping: int = 0
    """The width of a perceptron that each code first goes through; 0 for none."""
    bands: int = 1
    """At how many heights the codes are read separately. With several, each part of the body soon has its own."""

    def __post_init__(self) -> None:
        sizes = (self.pose_size, self.garment_size, self.width, self.layers, self.octaves, self.features)
        require(
            min(*sizes, self.bands) >= 1 and min(self.direction_octaves, self.mapping) >= 0, "sizes must be positive."
        )


def encode(vectors: Tensor, octaves: int) -> Tensor:
    """(N, 6 * octaves) sines and cosines of (N, 3) vectors, which are halved first."""
    rates = 2.0 ** torch.arange(octaves, device=vectors.device) * (math.pi / 2)
    angles = (vectors[:, :, None] * rates).flatten(1)
    return torch.cat([angles.sin(), angles.cos()], dim=1)


class _CodeReader(nn.Module):
    """What each point reads from its figure's code. It blends from one band's reading to the next, up the box."""

    blend: Tensor

    def __init__(self, code_size: int, width: int, settings: FieldSettings, *, silent: bool = False) -> None:
        super().__init__()
        bands, hidden = settings.bands, settings.mapping
        self.mapping = nn.Sequential(nn.Linear(code_size, hidden), nn.LeakyReLU(0.2)) if hidden else nn.Identity()
        self.shared = nn.Linear(hidden or code_size, width)
        self.banded = nn.Linear(hidden or code_size, bands * width, bias=False) if bands > 1 else None
        for values in (
            *(self.shared.parameters() if silent else ()),
            *(self.banded.parameters() if self.banded else ()),
        ):
            nn.init.zeros_(values)
        heights = torch.linspace(0, bands - 1, (bands - 1) * _STEPS_BETWEEN_BANDS + 1)
        self.register_buffer("blend", (1 - (heights[:, None] - torch.arange(bands)).abs()).relu(), persistent=False)

    def forward(self, points: Tensor, owner: Tensor, codes: Tensor) -> Tensor:
        mapped, (steps, bands) = self.mapping(codes), self.blend.shape
        if self.banded is None:
            return self.shared(mapped).index_select(0, owner)
        step = ((points[:, 2] / MARGIN + 1) * (steps / 2)).long().clamp(0, steps - 1)
        table = self.shared(mapped)[:, None] + _BANDED_RATE * self.blend @ self.banded(mapped).unflatten(1, (bands, -1))
        return table.flatten(0, 1).index_select(0, owner * steps + step)


class Field(nn.Module):
    """Points are packed rows in box coordinates, and `owner` gives each one's row among the codes.

    A `solid` field starts as the training set's mean outline, made round, and has a smooth density that never stops
    learning. It keeps within the set's hull. The published one starts as fog, fills the box, and is cut off by a ReLU.
    The last `outfit_size` numbers of a garment code are its outfit, which shapes the density too.
    """

    outline: Tensor
    hull: Tensor
    box: Tensor

    def __init__(self, settings: FieldSettings, framing: Framing, *, solid: bool, outfit_size: int = 0) -> None:
        super().__init__()
        self.settings, self.framing, self.solid = settings, framing, solid
        width, inputs = settings.width, 6 * settings.octaves
        self.position, self.position_again = nn.Linear(inputs, width), nn.Linear(inputs, width)
        self.pose, self.pose_again = (_CodeReader(settings.pose_size, width, settings) for _ in range(2))
        self.bending = _CodeReader(settings.pose_size, 8, settings, silent=True) if solid else None
        self.trunk = nn.ModuleList(nn.Linear(width, width) for _ in range(settings.layers - 1))
        self.density = nn.Linear(width, 1)
        self.mix = nn.Linear(width, width)
        self.garment = _CodeReader(settings.garment_size + outfit_size, width, settings)
        self.drape = _CodeReader(outfit_size, width, settings) if outfit_size else None
        self.direction = nn.Linear(6 * settings.direction_octaves, width) if settings.direction_octaves else None
        self.features = nn.Linear(width, settings.features)
        self.register_buffer("outline", torch.tensor(framing.outline or (0.5,)), persistent=False)
        self.register_buffer("hull", torch.tensor(framing.hull or (MARGIN,)), persistent=False)
        self.register_buffer("box", torch.tensor(framing.box), persistent=False)
        if solid:
            for layer in (*self.trunk, self.mix, self.features):
                nn.init.kaiming_normal_(layer.weight)  # type: ignore[arg-type]
            nn.init.zeros_(self.density.weight)

    def holds(self, points: Tensor) -> Tensor:
        """(N,) whether points of the box may have any density."""
        if not self.solid:
            return torch.ones_like(points[:, 0], dtype=torch.bool)
        rows, (depth, width, _) = len(self.hull), self.framing.box
        x, y, z = points.unbind(dim=1)
        reach = self.hull.index_select(0, ((z + 1) * (rows / 2)).long().clamp(0, rows - 1))
        return (torch.hypot(x * (depth / width), y) <= reach) & (torch.hypot(x, y) <= MARGIN)

    def shape(self, points: Tensor, owner: Tensor, pose: Tensor, garment: Tensor) -> tuple[Tensor, Tensor]:
        """(N,) densities, and the (N, width) activations that `describe` needs."""
        bent = self._bend(points, owner, pose)
        encoded = encode(bent, self.settings.octaves)
        hidden = self.position(encoded).add_(self.pose(points, owner, pose))
        if self.drape is not None:
            hidden = hidden.add_(self.drape(points, owner, garment[:, self.settings.garment_size :]))
        hidden = hidden.relu_()
        for number, layer in enumerate(self.trunk, 1):
            hidden = layer(hidden).relu_()
            if number == self.settings.layers // 2:
                hidden = self.position_again(encoded).add_(self.pose_again(points, owner, pose)).add_(hidden)
        raw = self.density(hidden)[:, 0].float()
        if self.solid:
            ray_spacing = self.framing.pixel * self.framing.stride * DISTANCE
            return functional.softplus(2 * raw + self._start(bent)) * (0.5 / ray_spacing), hidden
        return (raw + torch.randn_like(raw) if self.training else raw).relu(), hidden

    def describe(self, points: Tensor, hidden: Tensor, directions: Tensor, owner: Tensor, garment: Tensor) -> Tensor:
        """(N, features) for points seen along (N, 3) directions."""
        mixed = self.mix(hidden).add_(self.garment(points, owner, garment))
        if self.direction is not None:
            mixed = mixed + self.direction(encode(functional.normalize(directions), self.settings.direction_octaves))
        return self.features(mixed.relu_())

    def _bend(self, points: Tensor, owner: Tensor, pose: Tensor) -> Tensor:
        """Let the pose move the whole body, each leg and each arm level with the ground. Else limbs fade, not swing."""
        if self.bending is None:
            return points
        y = points[:, 1]
        limbs = torch.stack([torch.ones_like(y), (6 * y).tanh(), 2 * y * y, 2 * y * y.abs()], dim=1)
        moves = (self.bending(points, owner, pose).view(-1, 2, 4) * limbs[:, None]).sum(dim=2)
        return points + _BENDING * functional.pad(moves, (0, 1))

    def _start(self, points: Tensor) -> Tensor:
        rows, (depth, width, _) = len(self.outline), self.framing.box
        at = ((points[:, 2] + 1) * rows / 2 - 0.5).clamp(0, rows - 1)
        below = at.long()
        reach = torch.lerp(self.outline[below], self.outline[(below + 1).clamp(max=rows - 1)], at - below)
        radius = ((points[:, 0] * depth / (_STARTING_DEPTH_OVER_WIDTH * width)) ** 2 + points[:, 1] ** 2 + 1e-6).sqrt()
        beyond = (points[:, 2].abs() - 1).relu()
        return (3 - 4 * radius / (1.2 * reach + 0.02) - 60 * beyond).clamp(min=-5)
