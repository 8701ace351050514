"""Simulated captures with the faults of real ones: blank walls, gloss, changing light, blur, noise and pose error."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from scipy import ndimage
from scipy.spatial import ConvexHull
from torch import Tensor
from torch.nn import functional

from voxloom.datasets.simulated.finishes import material, pattern_at
from voxloom.datasets.simulated.floor_plans import Shape, floor_plan
from voxloom.datasets.simulated.furniture import CLASSES
from voxloom.datasets.simulated.handheld import as_tracked, handheld_path
from voxloom.geometry.camera import Camera, pinhole
from voxloom.geometry.frame import Frame
from voxloom.ops.raster import rasterize

_LAMPS = 3
_CLASS_OF = {"picture": "wall", "window": "wall", "rug": "floor"}


class VariedRoom(Sequence[Frame]):
    """The frames of a handheld clip of part of a room, with z up. Each is rendered when it is asked for.

    A frame's `camera` is what a tracker would report. Its depth is exact, under the true `depth_camera`.
    """

    def __init__(self, seed: int, frames: int | None = None, width: int = 192) -> None:
        rng = np.random.default_rng([seed, 2])
        self.seed, self.plan = seed, floor_plan(rng)
        self._build_surfaces()
        self._lamps = torch.from_numpy(
            self.plan.size * rng.uniform((-0.45, -0.45, 0.6), (0.45, 0.45, 0.93), (_LAMPS, 3))
        )
        self._ambient, self._noise, self._softness, self._shutter = rng.uniform(
            (0.2, 0.4, 0.3, 0), (0.8, 2.2, 0.7, 0.1)
        )
        poses = handheld_path(self.plan, frames or int(rng.integers(14, 45)), rng)
        height, focal = round(width * rng.choice([0.75, 0.75, 2 / 3, 9 / 16])), width * rng.uniform(0.7, 1.0)
        true, stated = (pinhole(f, f, (width - 1) / 2, (height - 1) / 2) for f in (focal, focal * rng.normal(1, 0.004)))
        self.true_cameras = [Camera(true, pose, width, height) for pose in poses]
        self.cameras = [Camera(stated, pose, width, height) for pose in as_tracked(poses, rng)]

    def _build_surfaces(self) -> None:
        solids = self.plan.solids
        units = [_unit_triangles(solid.shape) for solid in solids]
        corners = np.concatenate(
            [unit @ solid.axes.T + solid.centre for unit, solid in zip(units, solids, strict=True)]
        )
        owner = torch.from_numpy(np.repeat(np.arange(len(solids)), [len(unit) for unit in units]))
        self.xyz, self.faces = torch.from_numpy(corners).flatten(0, 1), torch.arange(3 * len(corners)).view(-1, 3)
        names = [_CLASS_OF.get(solid.kind, solid.kind) for solid in solids]
        labels = [CLASSES.names.index(name) if name in CLASSES.names else -1 for name in names]
        self._labels = torch.tensor(labels, dtype=torch.int16)[owner]
        a, b, c = torch.from_numpy(corners).float().unbind(dim=1)
        normal = functional.normalize(torch.linalg.cross(b - a, c - a))
        level = torch.linalg.cross(normal, torch.tensor([[0.0, 1e-3, 1.0]]))
        tangent = functional.normalize(level)
        looks = torch.tensor([material(solid.kind, solid.finish) for solid in solids], dtype=torch.float32)[owner]
        self._surfaces = torch.cat([tangent, torch.linalg.cross(normal, tangent), normal, looks], dim=1).T.contiguous()

    def __len__(self) -> int:
        return len(self.cameras)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[number] for number in range(len(self))[index]]
        index = range(len(self))[index]
        camera, rng = self.true_cameras[index], np.random.default_rng([self.seed, 3, index])
        depth, face = rasterize(self.xyz, self.faces, camera)
        radiance = self._shade(camera, depth.flatten(), face.flatten().clamp(min=0), rng).view(3, *depth.shape)
        color = self._photograph(radiance.numpy(), index, rng)
        labels = self._labels[face].where(face >= 0, -1)
        return Frame(self.cameras[index], color, depth, labels, camera, f"frame {index} of room {self.seed}")

    def _shade(self, camera: Camera, depth: Tensor, face: Tensor, rng: np.random.Generator) -> Tensor:
        """(3, pixels), under lamps that flicker. Highlights move with the camera, and so mislead stereo."""
        surfaces = self._surfaces.gather(1, face.expand(len(self._surfaces), -1))
        tangent, bitangent, normal, color = surfaces[:12].split(3)
        pattern, repeats, shift, contrast, gloss = surfaces[12:]
        rays = camera.rays().float().flatten(0, 1).T.contiguous()
        xyz = camera.position.float()[:, None] + rays * depth
        gaze = rays * rays.square().sum(dim=0).rsqrt()
        slant = (gaze * normal).sum(dim=0)
        normal, slant = -slant.sign() * normal, slant.abs()
        uv = torch.stack([(tangent * xyz).sum(dim=0), (bitangent * xyz).sum(dim=0)]) * repeats + shift
        footprint = depth * repeats / float(camera.intrinsics[0, 0]) / slant.clamp(min=0.05).sqrt()
        albedo = color * (1 + contrast * pattern_at(pattern, uv.T, footprint)).clamp(min=0.05)
        mirrored = gaze + 2 * slant * normal
        diffuse, highlight = self._ambient * (1 + 0.15 * normal[2] + 0.1 * normal[0]), torch.zeros_like(depth)
        for lamp in self._lamps.float():
            towards = lamp[:, None] - xyz
            squared = towards.square().sum(dim=0)
            towards, power = towards * squared.rsqrt(), rng.normal(1, 0.04)
            diffuse += power * (towards * normal).sum(dim=0).clamp(min=0) / (1 + squared / 6)
            highlight += power * (40 * ((towards * mirrored).sum(dim=0) - 1)).clamp(min=-20).exp()
        return albedo * diffuse + gloss * highlight

    def _photograph(self, radiance: np.ndarray, index: int, rng: np.random.Generator) -> np.ndarray:
        """(H, W, 3) in 0..1: exposed automatically, darker in the corners, blurred by the lens and by motion, noisy."""
        camera, neighbour = self.true_cameras[index], self.true_cameras[abs(index - 1) % len(self)]
        ahead = camera.position + 2 * camera.world_from_camera[:3, 2]
        motion = (neighbour.project(ahead)[0] - camera.intrinsics[:2, 2]).abs().numpy()[::-1]
        blur = np.hypot(self._softness, np.minimum(0.29 * self._shutter * rng.uniform(0, 2) * motion, 3))
        rows, columns = (np.linspace(-1, 1, side, dtype=np.float32) ** 2 for side in radiance.shape[1:])
        gain = rng.normal(0.55, 0.03) / max(float(radiance.mean()), 0.02) ** 0.7
        image = (
            ndimage.gaussian_filter(radiance, (0, *blur), truncate=2.5) * gain * (1 - 0.1 * (rows[:, None] + columns))
        )
        noise = rng.standard_normal(image.shape[1:], np.float32) * np.float32(self._noise / 255)
        return (image + noise).transpose(1, 2, 0)


@functools.cache
def _unit_triangles(shape: Shape) -> np.ndarray:
    """(F, 3, 3) the corners of a shape that fills the unit cube about the origin."""
    if shape == "box":
        points = np.indices((2, 2, 2)).reshape(3, 8).T - 0.5
    else:
        rings = (
            [(0.5, -0.5), (0.5, 0.5)] if shape == "cylinder" else [(0.2, -0.5), (0.48, -0.2), (0.48, 0.2), (0.2, 0.5)]
        )
        angles = np.linspace(0, 2 * np.pi, 10, endpoint=False)
        points = np.array([(radius * np.cos(a), radius * np.sin(a), z) for radius, z in rings for a in angles])
    return points[ConvexHull(points).simplices]
