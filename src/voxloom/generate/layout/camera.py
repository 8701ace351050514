"""The camera, and where a figure stands before it.

The world has z up. The camera looks at the origin from +x, so y runs to the right, and an unturned figure faces it.
Photographs carry no scale, so lengths are in the method's own units.
"""

import math
from dataclasses import dataclass, fields, replace
from numbers import Integral
from typing import Self

import torch
from torch import Tensor

from voxloom.geometry.camera import Camera, look_at, pinhole

DISTANCE = 2.732
HALF_VIEW = math.tan(math.radians(5))
MARGIN = 1.1
"""Density ends at this multiple of the box's half-sizes."""
_HIGHEST_SINE = 1 - 2 * 0.4167


@dataclass(frozen=True)
class Rows:
    """A batch whose fields are tensors, or batches, with one row for each sample."""

    def __len__(self) -> int:
        return len(getattr(self, fields(self)[0].name))

    def __getitem__(self, rows: int | slice | list[int]) -> Self:
        rows = [int(rows)] if isinstance(rows, Integral) else rows
        return replace(self, **{field.name: getattr(self, field.name)[rows] for field in fields(self)})

    def to(self, device: torch.device) -> Self:
        return replace(self, **{field.name: getattr(self, field.name).to(device) for field in fields(self)})

    @classmethod
    def join(cls, batches: list[Self]) -> Self:
        columns = ([getattr(batch, field.name) for batch in batches] for field in fields(cls))
        return cls(*(torch.cat(c) if isinstance(c[0], Tensor) else type(c[0]).join(c) for c in columns))


@dataclass(frozen=True)
class Viewpoint(Rows):
    """The placement of some figures, and of the camera that sees each. Angles are (B,) radians."""

    turn: Tensor
    """Of the figure about z, anticlockwise seen from above."""
    elevation: Tensor
    azimuth: Tensor
    scale: Tensor
    """(B,) factors on the box."""
    translation: Tensor
    """(B, 3) centres of the box."""


@dataclass(frozen=True, kw_only=True)
class Framing:
    """The picture's size and the distribution of placements. The defaults are the published ones."""

    frame: tuple[int, int] = (256, 256)
    """Height and width, in pixels."""
    stride: int = 16
    """Pixels from one ray to the next."""
    box: tuple[float, float, float] = (0.2, 0.16, 0.16)
    """Half the depth, width and height of the box, at a scale of 1."""
    scales: tuple[float, float] = (1.0, 1.25)
    centre: tuple[float, float, float] = (0.0, 0.0, 0.0)
    shift: tuple[float, float, float] = (0.0, 0.0, 0.0)
    """How far the box strays from `centre`, either way."""
    turn: float = math.pi
    """How far the figure turns, either way."""
    depths: tuple[float, float] = (0.5, 6.0)
    samples: int = 64
    outline: tuple[float, ...] = ()
    """The mean figure's half-width as a share of the box's, from the bottom of the box to its top."""
    hull: tuple[float, ...] = ()
    """Likewise, how far from its axis nearly any figure reaches."""

    @property
    def pixel(self) -> float:
        """The tangent of the angle between pixels. The outermost rays of the longer side span the field of view."""
        return 2 * HALF_VIEW / (max(1, math.ceil(max(self.frame) / self.stride) - 1) * self.stride)

    @property
    def spacing(self) -> float:
        """The depth between samples along a ray."""
        return (self.depths[1] - self.depths[0]) / (self.samples - 1)

    def draw(self, count: int, generator: torch.Generator | None = None) -> Viewpoint:
        """Placements and cameras, as in training."""
        turn, height, scale, shift = torch.rand(count, 6, generator=generator).split([1, 1, 1, 3], dim=1)
        return Viewpoint(
            turn=(2 * turn[:, 0] - 1) * self.turn,
            elevation=(height[:, 0] * _HIGHEST_SINE).asin(),
            azimuth=torch.zeros(count),
            scale=self.scales[0] + scale[:, 0] * (self.scales[1] - self.scales[0]),
            translation=torch.tensor(self.centre) + (2 * shift - 1) * torch.tensor(self.shift),
        )

    def rays(self, view: Viewpoint, stride: int) -> tuple[Tensor, Tensor]:
        """(B, 3) camera positions, and (B, h, w, 3) directions of unit depth, `stride` pixels apart."""
        down, across = (
            ((torch.arange(math.ceil(size / stride), device=view.turn.device) + 0.5) * stride - size / 2) * self.pixel
            for size in self.frame
        )
        level, azimuth = view.elevation.cos(), view.azimuth
        back = torch.stack([level * azimuth.cos(), level * azimuth.sin(), view.elevation.sin()], dim=1)
        right = torch.stack([-azimuth.sin(), azimuth.cos(), torch.zeros_like(azimuth)], dim=1)
        axes = [axis[:, None, None] for axis in (right, torch.linalg.cross(back, right), back)]
        return DISTANCE * back, across[:, None] * axes[0] - down[:, None, None] * axes[1] - axes[2]

    def camera(self, view: Viewpoint) -> Camera:
        """The camera of one view, in a world that stays with the figure as it turns and moves."""
        view = view.to(torch.device("cpu"))
        height, width = self.frame
        eye = self.rays(view, max(self.frame))[0]
        ends = (unturn(point - view.translation, view.turn)[0] for point in (eye, torch.zeros_like(eye)))
        focal = 1 / self.pixel
        return Camera(pinhole(focal, focal, (width - 1) / 2, (height - 1) / 2), look_at(*ends), width, height)


def unturn(vectors: Tensor, turn: Tensor) -> Tensor:
    """(B, ..., 3) world vectors, along the axes of figures that have turned by (B,) angles."""
    cos, sin = (value.view(-1, *[1] * (vectors.ndim - 2)) for value in (turn.cos(), turn.sin()))
    x, y, z = vectors.unbind(dim=-1)
    return torch.stack([cos * x + sin * y, cos * y - sin * x, z], dim=-1)
