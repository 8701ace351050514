"""Pictures of distance fields, by sphere tracing and shading."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor
from torch.linalg import cross, vecdot
from torch.nn.functional import grid_sample, normalize

from voxloom.config import require
from voxloom.geometry.camera import look_at
from voxloom.geometry.curvature import vertex_normals
from voxloom.geometry.mesh import Mesh
from voxloom.io.images import read_image
from voxloom.ops.mesh_distance import MeshDistance
from voxloom.shape.derivatives import Method
from voxloom.shape.extraction import extract
from voxloom.shape.model import CubeField

Axis = Literal["x", "y", "z"]
Shading = Literal["normals", "diffuse", "specular", "mirror"]
PointFunction = Callable[[Tensor], Tensor]

_STEPS = 100
_TOUCH = 1e-3
_TRIMMED_RESOLUTION = 256
_HALF_VIEW = math.radians(16)
_LIGHT = (-2.0, -2.5, 0.0)
"""In the camera's frame."""


@dataclass(frozen=True, kw_only=True)
class RenderSettings:
    size: int = 480
    """Of each panel, in pixels."""
    shadings: tuple[Shading, ...] = ("normals", "diffuse", "specular", "mirror")
    """One row each."""
    methods: tuple[Method, ...] = ("autodiff", "central", "polynomial")
    """One column each."""
    radius: float | None = None
    """In the mesh's units. By default it is automatic."""
    azimuth: float = 35.0
    """In degrees."""
    elevation: float = 20.0
    up: Axis = "y"
    environment: str | None = None
    """A latitude-longitude image for the mirror."""

    def __post_init__(self) -> None:
        require(8 <= self.size <= 4096, f"size must be from 8 to 4096, not {self.size}.")
        require(bool(self.shadings and self.methods), "shadings and methods cannot be empty.")
        require(math.isfinite(self.azimuth) and abs(self.elevation) < 90, "elevation lies between -90 and 90 degrees.")
        require(self.radius is None or 0 < self.radius < math.inf, "radius must be positive.")


class Subject(NamedTuple):
    """A surface in the cube, with named ways to find its normals."""

    distance: PointFunction
    normals: Mapping[str, PointFunction]
    device: torch.device = torch.device("cpu")


class _Hits(NamedTuple):
    """What is shaded, in the camera's frame: x right, y down, z ahead."""

    points: Tensor
    normals: Tensor
    """(N, 3) each."""
    environment: Tensor
    """(3, H, W) in 0..1, by latitude and longitude."""


def field_subject(field: CubeField, normals: Mapping[str, PointFunction]) -> Subject:
    if field.is_open:  # Rays have to pass through the part of the surface that is trimmed away.
        return Subject(_distance_to(field.trimmed(extract(field, _TRIMMED_RESOLUTION))), normals, field.device)
    return Subject(field, normals, field.device)


def mesh_subject(mesh: Mesh, name: str) -> Subject:
    return Subject(_distance_to(mesh), {name: mesh_normals(mesh)})


def _distance_to(mesh: Mesh) -> PointFunction:
    """Without a sign, which an open mesh does not have."""
    tree = MeshDistance(mesh.xyz, mesh.faces)
    return lambda points: (tree.nearest(points).xyz - points).norm(dim=1)


def mesh_normals(mesh: Mesh) -> PointFunction:
    """A function that gives the interpolated vertex normal at the nearest place on a mesh."""
    xyz, faces = torch.from_numpy(mesh.xyz), torch.from_numpy(mesh.faces)
    tree, normals = MeshDistance(xyz, faces), vertex_normals(mesh)

    def find(points: Tensor) -> Tensor:
        nearest = tree.nearest(points.cpu().double())
        corners = faces[nearest.face]
        spokes = xyz[corners] - nearest.xyz[:, None]
        weights = cross(spokes.roll(-1, 1), spokes.roll(1, 1)).norm(dim=2, keepdim=True) + 1e-30
        return normalize((weights * normals[corners]).sum(dim=1), dim=1, eps=1e-300).to(points)

    return find


def trace(distance: PointFunction, eye: Tensor, rays: Tensor) -> tuple[Tensor, Tensor]:
    """Which of (N, 3) unit rays from `eye` meet the surface inside the cube, as (M,) indices, and the (M, 3) hits."""
    walls = torch.stack([(-1 - eye) / rays, (1 - eye) / rays])
    depth, leave = walls.amin(dim=0).amax(dim=1).clamp(min=0), walls.amax(dim=0).amin(dim=1)
    live, hit = torch.nonzero(depth < leave)[:, 0], torch.zeros_like(depth, dtype=torch.bool)
    for _ in range(_STEPS):
        if not len(live):
            break
        step = distance(eye + depth[live, None] * rays[live])
        depth[live] += step
        touching = step.abs() < _TOUCH
        hit[live] = touching | (step < 0)
        live = live[~touching & (depth[live] < leave[live])]
    found = torch.nonzero(hit)[:, 0]
    return found, eye + depth[found, None] * rays[found]


def contact_sheet(subjects: Sequence[Subject], framed: np.ndarray, settings: RenderSettings) -> np.ndarray:
    """(H, W, 3) uint8: a labelled column for each way to find normals, and a row for each shading.

    The camera takes in all of `framed`: (N, 3) points in the cube.
    """
    world_from_camera, rays = _camera(framed, settings)
    turn, eye = world_from_camera[:3, :3], world_from_camera[:3, 3]
    environment, columns = _environment_map(settings.environment), []
    for subject in subjects:
        pixels, points = trace(subject.distance, eye.to(subject.device), (rays @ turn.T).to(subject.device))
        for name, find_normals in subject.normals.items():
            seen = _Hits((points.cpu() - eye) @ turn, find_normals(points).cpu() @ turn, environment)
            panels = torch.ones(len(settings.shadings), len(rays), 3)
            for panel, shading in zip(panels, settings.shadings, strict=True):
                panel[pixels.cpu()] = _SHADINGS[shading](seen).clamp(0, 1)
            image = Image.fromarray((255 * panels).round().byte().view(-1, settings.size, 3).numpy())
            ImageDraw.Draw(image).text((6, 4), name, fill=(0, 0, 0), font_size=max(11, settings.size // 24))
            columns.append(np.asarray(image))
    return np.concatenate(columns, axis=1)


def _camera(framed: np.ndarray, settings: RenderSettings) -> tuple[Tensor, Tensor]:
    """The camera's pose, and its (size * size, 3) unit rays in its own frame."""
    centre = (framed.min(axis=0) + framed.max(axis=0)) / 2
    reach = 1.05 * float(np.linalg.norm(framed - centre, axis=1).max()) / math.sin(_HALF_VIEW)
    azimuth, elevation = math.radians(settings.azimuth), math.radians(settings.elevation)
    away = [math.cos(elevation) * math.sin(azimuth), math.sin(elevation), math.cos(elevation) * math.cos(azimuth)]
    direction, up = torch.tensor([away, [0, 1, 0]]).roll("xyz".index(settings.up) - 1, dims=1)
    line = ((2 * torch.arange(settings.size) + 1) / settings.size - 1) * math.tan(_HALF_VIEW)
    down, across = torch.cartesian_prod(line, line).T
    rays = normalize(torch.stack([across, down, torch.ones_like(down)], dim=1), dim=1)
    return look_at(centre + (reach * direction).numpy(), centre, up).float(), rays


def _environment_map(path: str | None) -> Tensor:
    """An image's pixels, or a striped sky over a chequered floor, whose lines show every ripple in a mirror."""
    if path is not None:
        return torch.tensor(read_image(path)).permute(2, 0, 1) / 255
    down, around = torch.linspace(0, 1, 256)[:, None], torch.linspace(0, 1, 512)
    bands, sectors = (6 * math.pi * down).sin(), (8 * math.pi * around).sin()
    sky = torch.tensor([0.45, 0.65, 0.95])[:, None, None] * (0.8 + 0.3 * (4 * bands).tanh())
    floor = torch.tensor([0.6, 0.45, 0.3])[:, None, None] * (0.7 + 0.4 * (8 * bands * sectors).tanh())
    return torch.where(down < 0.5, sky, floor)


def _normal_map(seen: _Hits) -> Tensor:
    return (seen.normals * torch.tensor([1, -1, -1]) + 1) / 2


def _diffuse(seen: _Hits) -> Tensor:
    return (0.15 + 0.85 * vecdot(seen.normals, _to_light(seen)).clamp(min=0))[:, None] * torch.tensor([0.9, 0.85, 0.8])


def _specular(seen: _Hits) -> Tensor:
    return _diffuse(seen) * torch.tensor([0.25, 0.4, 0.7]) + 0.8 * _highlight(seen, 30)


def _mirror(seen: _Hits) -> Tensor:
    x, y, z = _reflected(seen).T
    places = torch.stack([torch.atan2(x, z) / math.pi, y.clamp(-1, 1).asin() * 2 / math.pi], dim=1)
    colors = grid_sample(seen.environment[None], places[None, None], padding_mode="border", align_corners=False)
    return colors[0, :, 0].T + 0.4 * _highlight(seen, 10)


def _to_light(seen: _Hits) -> Tensor:
    return normalize(torch.tensor(_LIGHT) - seen.points, dim=1)


def _reflected(seen: _Hits) -> Tensor:
    rays = normalize(seen.points, dim=1)
    return rays - 2 * vecdot(rays, seen.normals)[:, None] * seen.normals


def _highlight(seen: _Hits, exponent: float) -> Tensor:
    return vecdot(_reflected(seen), _to_light(seen)).clamp(min=0)[:, None] ** exponent


_SHADINGS: dict[str, Callable[[_Hits], Tensor]] = {
    "normals": _normal_map,
    "diffuse": _diffuse,
    "specular": _specular,
    "mirror": _mirror,
}
