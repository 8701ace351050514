"""Where a surface goes in one round of a flow. Everything is in the cube's units."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.sparse
import torch
from scipy.sparse.linalg import splu
from torch import Tensor
from torch.nn.functional import normalize

from voxloom.geometry.connectivity import pieces, weld
from voxloom.geometry.curvature import laplacian, vertex_normals
from voxloom.geometry.mesh import Mesh
from voxloom.ops.mesh_distance import MeshDistance
from voxloom.shape.solid import Solid

Velocity = Callable[[Tensor, float], Tensor]
"""From (N, 3) float64 points and a time to (N, 3) velocities, or to (N,) speeds along the outward normal."""


class Target(NamedTuple):
    """What the field should become. Its zero set may have any topology."""

    distance: Callable[[Tensor], Tensor]
    """From (N, 3) float64 points to (N,) values."""
    guide: Mesh
    """A mesh near that zero set, to draw points around."""


def offset(surface: Mesh, distance: float) -> Target:
    """Every level set of a distance is an offset, so this is exact for any distance."""
    tree = MeshDistance(surface.xyz, surface.faces)
    guide = Mesh(surface.xyz + distance * vertex_normals(surface).numpy(), surface.faces)
    return Target(lambda points: tree(points) - distance, guide)


def curvature_flow(surface: Mesh, time: float) -> Target | None:
    """Velocity -2 H n, by implicit steps (Desbrun et al., 1999), which are stable at any length.

    One whole step and two halves are extrapolated to second order. A neck that pinches becomes thinner than a cell,
    and the next extraction parts it. None means that nothing is left.
    """
    surface = _outliving(surface, time)
    if not len(surface.faces):
        return None
    whole, half = (_diffused(surface, each) for each in (time, time / 2))
    halves = _diffused(Mesh(half, surface.faces), time / 2)
    return _moved(surface, 2 * halves - whole)


def _outliving(surface: Mesh, time: float) -> Mesh:
    """Less the pieces that fit in a sphere which vanishes within `time`. Steps would only shrink them to specks."""
    piece, xyz = pieces(surface), surface.xyz
    centres = np.column_stack([np.bincount(piece, each) for each in xyz.T]) / np.bincount(piece)[:, None]
    lasting = np.bincount(piece, np.square(xyz - centres[piece]).sum(axis=1) > 4 * time) > 0
    return surface if lasting.all() else weld(Mesh(xyz, surface.faces[lasting[piece[surface.faces[:, 0]]]]))


def fine_detail(surface: Mesh, radius: float) -> np.ndarray:
    """(V, 3) steps along the normals, from a smooth surface that lacks features below `radius` to this one.

    The smooth surface minimises its squared distance from this one plus radius^4 times its squared Laplacian, which is
    the objective of Yang et al. (2021) made linear. Its filter 1 / (1 + s^2 L^2) is the real part of 1 / (1 + i s L).
    """
    smooth = Mesh(_diffused(surface, 1j * radius**2).real, surface.faces)
    normals = vertex_normals(smooth).numpy()
    return ((surface.xyz - smooth.xyz) * normals).sum(axis=1, keepdims=True) * normals


def displaced(surface: Mesh, steps: np.ndarray) -> Target:
    return _moved(surface, surface.xyz + steps)


def carried(surface: Mesh, velocity: Velocity, start: float, time: float) -> Target:
    """Under a user's velocity, from time `start` for `time`."""
    tree, vertices = MeshDistance(surface.xyz, surface.faces), torch.from_numpy(surface.xyz)
    speeds = velocity(vertices, start)
    if speeds.ndim == 2:  # The new field at a point is the old one where that point came from.
        guide = Mesh(_integrate(velocity, vertices, start, time), surface.faces)
        return Target(lambda points: tree(_integrate(velocity, points, start + time, -time)), guide)

    def distance(points: Tensor) -> Tensor:
        before, nearest = tree(points), tree.nearest(points).xyz
        outward = normalize(points - nearest, dim=1) * before.sign()[:, None]
        halfway = nearest + time / 2 * velocity(nearest, start)[:, None] * outward
        return before - time * velocity(halfway, start + time / 2)

    return Target(distance, Mesh(vertices + time * speeds[:, None] * vertex_normals(surface), surface.faces))


def _integrate(velocity: Velocity, points: Tensor, start: float, time: float) -> Tensor:
    """One classical Runge-Kutta step."""
    a = velocity(points, start)
    b = velocity(points + time / 2 * a, start + time / 2)
    c = velocity(points + time / 2 * b, start + time / 2)
    return points + time / 6 * (a + 2 * b + 2 * c + velocity(points + time * c, start + time))


def _moved(surface: Mesh, xyz: np.ndarray) -> Target:
    solid = Solid(Mesh(xyz, surface.faces))
    return Target(solid.distance, solid.mesh)


def _diffused(surface: Mesh, time: complex) -> np.ndarray:
    """The solution X of (M + time L) X = M xyz."""
    stiffness, areas = laplacian(surface)
    areas = areas + 1e-6 * areas.mean() + 1e-12 * abs(time)
    system = (scipy.sparse.diags_array(areas) + time * stiffness).tocsc()
    factors = splu(system, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
    return factors.solve((areas[:, None] * surface.xyz).astype(system.dtype))
