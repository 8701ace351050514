"""Simulated captures of textured, furnished, labelled rooms. A seed fixes everything."""

import colorsys
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from voxloom.datasets.simulated.furniture import CLASSES, furnish
from voxloom.geometry.camera import Camera, look_at, pinhole
from voxloom.geometry.frame import Frame
from voxloom.ops.raster import rasterize

VALIDATION_SEED, UNSEEN_SEED = 1_000_000, 2_000_000
"""Training rooms count from zero, and these start the rooms that choose a model and the rooms that score it."""

_QUADS = np.array([(0, 1, 3, 2), (4, 6, 7, 5), (0, 4, 5, 1), (2, 3, 7, 6), (0, 2, 6, 4), (1, 5, 7, 3)])
_TRIANGLES = _QUADS[:, [0, 1, 2, 0, 2, 3]].reshape(12, 3)
_TEXELS = 256
# The lowest and highest hue, saturation and brightness. Wooden pieces share theirs, and so do upholstered ones.
_WOOD, _FABRIC = ((0.03, 0.3, 0.35), (0.13, 0.7, 0.85)), ((0.0, 0.25, 0.35), (1.0, 0.8, 0.85))
_PAINT = ((0.0, 0.0, 0.6), (1.0, 0.3, 0.9))
_COLORS = {"wall": _PAINT, "ceiling": _PAINT, "floor": _WOOD, "cabinet": _WOOD, "table": _WOOD}


class Room(Sequence[Frame]):
    """The frames of a walk around a room, with z up. Each is rendered when it is asked for."""

    def __init__(self, seed: int, frames: int = 48, width: int = 160) -> None:
        rng = np.random.default_rng([seed, 0])
        self.seed, (self.size, pieces) = seed, furnish(rng)
        corners = np.concatenate([piece.corners() for piece in pieces])
        self.xyz = torch.from_numpy(corners.reshape(-1, 3))
        self.faces = torch.from_numpy((8 * np.arange(len(corners))[:, None, None] + _TRIANGLES).reshape(-1, 3))
        owner = np.repeat(np.arange(len(pieces)), [12 * len(piece.parts) for piece in pieces])
        self._labels = torch.tensor([CLASSES.names.index(piece.name) for piece in pieces], dtype=torch.int16)[owner]
        self._materials = torch.tensor([_material(piece.name, rng) for piece in pieces], dtype=torch.float32)[owner]
        a, b, c = self.xyz[self.faces[::2]].float().unbind(dim=1)
        tangent, normal = functional.normalize(b - a), functional.normalize(torch.linalg.cross(b - a, c - a))
        self._bases = torch.stack([tangent, torch.linalg.cross(normal, tangent), normal], dim=1).repeat_interleave(2, 0)
        self._texture = _texture(rng)
        self._lamp = torch.from_numpy(self.size * rng.uniform((-0.2, -0.2, 0.8), (0.2, 0.2, 0.9))).float()
        height, focal = width * 3 // 4, width * rng.uniform(0.7, 0.95)
        intrinsics = pinhole(focal, focal, (width - 1) / 2, (height - 1) / 2)
        self.cameras = [Camera(intrinsics, pose, width, height) for pose in _walk(self.size, frames, rng)]

    def __len__(self) -> int:
        return len(self.cameras)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[number] for number in range(len(self))[index]]
        index = range(len(self))[index]
        camera, rng = self.cameras[index], np.random.default_rng([self.seed, 1, index])
        depth, face = rasterize(self.xyz, self.faces, camera)
        xyz = camera.position.float() + camera.rays().float() * depth[..., None]
        grain = torch.from_numpy(rng.random(xyz.shape, np.float32) - 0.5) / 50
        color = self._shade(xyz.flatten(0, 1), face.flatten().clamp(min=0)).view_as(xyz) * rng.uniform(0.95, 1.05)
        return Frame(camera, color + grain, depth, self._labels[face], name=f"frame {index} of room {self.seed}")

    def _shade(self, xyz: Tensor, face: Tensor) -> Tensor:
        bases, material = self._bases.index_select(0, face), self._materials.index_select(0, face)
        uv = (bases[:, :2] * xyz[:, None]).sum(dim=-1) * material[:, 3:5] + material[:, 5:7]
        pattern = functional.grid_sample(self._texture, uv[None, None], padding_mode="reflection", align_corners=False)
        facing = (functional.normalize(self._lamp - xyz) * bases[:, 2]).sum(dim=-1, keepdim=True)
        return material[:, :3] * (1 + material[:, 7:] * pattern[0, :, 0].T) * (0.65 + 0.4 * facing.clamp(min=0))


def _material(name: str, rng: np.random.Generator) -> list[float]:
    """Red, green and blue; the texture's scale and shift along two directions; and its contrast."""
    kind = _COLORS.get(name, _FABRIC)
    texel = rng.uniform(0.03, 0.06) * np.array([rng.uniform(1.5, 3) if kind is _WOOD else 1, 1])
    color = colorsys.hsv_to_rgb(*rng.uniform(*kind))
    return [*color, *2 / _TEXELS / texel, *rng.uniform(-0.5, 0.5, 2), rng.uniform(0.1, 0.25)]


def _texture(rng: np.random.Generator) -> Tensor:
    """(1, 3, texels, texels) fine grain over coloured blotches, with a deviation near one."""

    def layer(channels: int, side: int) -> Tensor:
        noise = torch.from_numpy(rng.standard_normal((1, channels, side, side), np.float32))
        return functional.interpolate(noise, (_TEXELS, _TEXELS), mode="bilinear")

    return 0.7 * layer(1, _TEXELS) + 0.7 * layer(1, _TEXELS // 3) + 0.3 * layer(3, _TEXELS // 10).sign()


def _walk(size: np.ndarray, frames: int, rng: np.random.Generator) -> list[Tensor]:
    """Once around the room, clear of the cabinets, looking across it and swaying."""
    angles = rng.uniform(0, 2 * np.pi) + np.linspace(0, 2 * np.pi, frames, endpoint=False)
    bob, sway, nod = np.sin(np.array([[5], [3], [4]]) * angles + rng.uniform(0, 2 * np.pi, (3, 1)))
    radii = (size[:2] / 2 - 0.85) * rng.uniform(0.7, 1)
    eyes = np.stack([radii[0] * np.cos(angles), radii[1] * np.sin(angles), rng.uniform(1.35, 1.6) + 0.12 * bob], -1)
    yaw, pitch = angles + np.pi + 0.35 * sway, -0.25 + 0.35 * nod
    gazes = np.stack([np.cos(yaw) * np.cos(pitch), np.sin(yaw) * np.cos(pitch), np.sin(pitch)], axis=-1)
    return [look_at(eye, eye + gaze) for eye, gaze in zip(eyes, gazes, strict=True)]
