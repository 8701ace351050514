"""From normals to colours. Everything is in the camera's frame: x right, y down, z ahead."""

import math
from collections.abc import Callable
from typing import Literal, NamedTuple

import torch
from torch import Tensor
from torch.linalg import vecdot
from torch.nn.functional import grid_sample, normalize

from voxloom.io.images import read_image

Shading = Literal["normals", "diffuse", "specular", "mirror"]

_LIGHT = (-2.0, -2.5, 0.0)


class Surface(NamedTuple):
    points: Tensor
    """(N, 3)."""
    normals: Tensor
    """(N, 3)."""
    environment: Tensor
    """(3, H, W) in 0..1, by latitude and longitude."""


def environment_map(path: str | None) -> Tensor:
    """An image's pixels, or a striped sky over a chequered floor, whose lines show every ripple in a mirror."""
    if path is not None:
        return torch.tensor(read_image(path)).permute(2, 0, 1) / 255
    down, around = torch.linspace(0, 1, 256)[:, None], torch.linspace(0, 1, 512)
    bands, sectors = (6 * math.pi * down).sin(), (8 * math.pi * around).sin()
    sky = torch.tensor([0.45, 0.65, 0.95])[:, None, None] * (0.8 + 0.3 * (4 * bands).tanh())
    floor = torch.tensor([0.6, 0.45, 0.3])[:, None, None] * (0.7 + 0.4 * (8 * bands * sectors).tanh())
    return torch.where(down < 0.5, sky, floor)


def _normal_map(seen: Surface) -> Tensor:
    return (seen.normals * torch.tensor([1, -1, -1]) + 1) / 2


def _diffuse(seen: Surface) -> Tensor:
    return (0.15 + 0.85 * vecdot(seen.normals, _to_light(seen)).clamp(min=0))[:, None] * torch.tensor([0.9, 0.85, 0.8])


def _specular(seen: Surface) -> Tensor:
    return _diffuse(seen) * torch.tensor([0.25, 0.4, 0.7]) + 0.8 * _highlight(seen, 30)


def _mirror(seen: Surface) -> Tensor:
    x, y, z = _reflected(seen).T
    places = torch.stack([torch.atan2(x, z) / math.pi, y.clamp(-1, 1).asin() * 2 / math.pi], dim=1)
    colors = grid_sample(seen.environment[None], places[None, None], padding_mode="border", align_corners=False)
    return colors[0, :, 0].T + 0.4 * _highlight(seen, 10)


def _to_light(seen: Surface) -> Tensor:
    return normalize(torch.tensor(_LIGHT) - seen.points, dim=1)


def _reflected(seen: Surface) -> Tensor:
    rays = normalize(seen.points, dim=1)
    return rays - 2 * vecdot(rays, seen.normals)[:, None] * seen.normals


def _highlight(seen: Surface, exponent: float) -> Tensor:
    return vecdot(_reflected(seen), _to_light(seen)).clamp(min=0)[:, None] ** exponent


SHADINGS: dict[str, Callable[[Surface], Tensor]] = {
    "normals": _normal_map,
    "diffuse": _diffuse,
    "specular": _specular,
    "mirror": _mirror,
}
