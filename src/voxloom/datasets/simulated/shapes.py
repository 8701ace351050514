"""Generated meshes, for demos and tests that need no download."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from voxloom.config import require
from voxloom.errors import suggest
from voxloom.geometry.mesh import Mesh
from voxloom.io.meshes import read_mesh


def tube(centres: Tensor, radii: Callable[[Tensor, Tensor], Tensor | float], around: int) -> Mesh:
    """A closed tube about a loop of (N, 3) points that never runs along y. `radii` takes the two angles."""
    count = len(centres)
    ahead = torch.nn.functional.normalize(centres.roll(-1, 0) - centres.roll(1, 0), dim=1)
    side = torch.nn.functional.normalize(torch.linalg.cross(centres.new_tensor([[0, 1, 0]]), ahead), dim=1)
    u, v = _angles(count)[:, None, None], _angles(around)[:, None]
    xyz = centres[:, None] + radii(u, v) * (
        v.cos() * side[:, None] + v.sin() * torch.linalg.cross(ahead, side)[:, None]
    )
    a = torch.arange(count * around).view(count, around)
    b, c, d = a.roll(-1, 1), a.roll((-1, -1), (0, 1)), a.roll(-1, 0)
    return Mesh(xyz.flatten(0, 1), torch.stack([a, b, c, a, c, d], dim=2).view(-1, 3))


def torus(major: float = 1.0, minor: float = 0.4) -> Mesh:
    """A torus about the y axis."""
    u = _angles(192)
    return tube(major * torch.stack([u.cos(), 0 * u, u.sin()], dim=1), lambda *_: minor, 72)


def knot() -> Mesh:
    """A trefoil knot with twisted flutes, so that its curvature varies and changes sign."""
    u = _angles(480)
    centres = torch.stack([u.sin() + 2 * (2 * u).sin(), -1.2 * (3 * u).sin(), u.cos() - 2 * (2 * u).cos()], dim=1)
    return tube(centres, lambda u, v: 0.45 + 0.06 * (3 * v + 12 * u).cos(), 48)


def sphere() -> Mesh:
    """The unit sphere."""
    import trimesh

    ball = trimesh.creation.icosphere(5)
    return Mesh(ball.vertices, ball.faces)


_SHAPES: dict[str, Callable[[], Mesh]] = {"knot": knot, "sphere": sphere, "torus": torus}


def open_shape(data: str) -> Mesh:
    """The mesh in a file, or a generated one: `simulated`, or `simulated:` and its name."""
    kind, _, name = data.partition(":")
    require(bool(data), "There is no mesh to fit. Give --data MESH, or --data simulated.")
    if kind != "simulated":
        return read_mesh(data)
    require((name or "knot") in _SHAPES, f"There is no simulated shape '{name}'. {suggest(name, _SHAPES)}")
    mesh = _SHAPES[name or "knot"]()
    return Mesh(mesh.xyz, mesh.faces, metadata={"source": f"the simulated {name or 'knot'}"})


def _angles(count: int) -> Tensor:
    return torch.arange(count, dtype=torch.float64) * (2 * math.pi / count)
