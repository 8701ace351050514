"""The camera, where a figure stands before it, and fitting that to a dataset's masks.

The world has z up. The camera looks at the origin from +x, so y runs to the right, and an unturned figure faces it.
Photographs carry no scale, so lengths are in the method's own units.
"""

import math
from dataclasses import dataclass, fields, replace
from numbers import Integral
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from voxloom.geometry.camera import Camera, look_at, pinhole

DISTANCE = 2.732
HALF_VIEW = math.tan(math.radians(5))
MARGIN = 1.1
"""Density ends at this multiple of the box's half-sizes."""
_HIGHEST_SINE = 1 - 2 * 0.4167
_DEPTH_OVER_WIDTH = 0.7
_RAYS_PER_SAMPLE = 1.6
_OUTLINE_ROWS = 32
_HULL_ROOM = 0.1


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
