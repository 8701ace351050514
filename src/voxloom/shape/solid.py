"""A mesh as the solid that it stands for, whatever is wrong with its faces."""

import functools
import logging
from dataclasses import replace

import numpy as np
import torch
from scipy.spatial import cKDTree
from torch import Tensor
from torch.nn.functional import normalize

from voxloom.config import require
from voxloom.geometry.connectivity import patches, topology, weld
from voxloom.geometry.curvature import face_normals
from voxloom.geometry.mesh import Mesh, distinct_rows
from voxloom.geometry.sampling import SurfaceSamples, sample_surface
from voxloom.ops.mesh_distance import MeshDistance
from voxloom.shape.placement import Placement, place

_log = logging.getLogger(__name__)

_SKIN = 2e-5
"""How far from a face its two sides are probed."""
_BURIED = 0.95
"""The winding number inside a solid is 1, and in the mouth of a hole about a half."""
_STRAY = 20.0
_PROBES = 4096
_SKIN_POINTS = 200_000


class Solid:
    """The inside of a mesh in the cube. Where parts overlap, the faces buried in one are not part of the surface."""

    def __init__(self, mesh: Mesh) -> None:
        self.mesh, self._tree, self._normals = mesh, MeshDistance(mesh.xyz, mesh.faces), face_normals(mesh)
        sides = self._sides(sample_surface(mesh, _PROBES))
        self.overlaps = bool(sides.all(dim=0).any())
        self.sheet_share = float((~sides.any(dim=0)).float().mean())
        """The share of the area that has no inside on either side."""

    def contains(self, points: Tensor) -> Tensor:
        return self._tree.contains(points)

    def distance(self, points: Tensor) -> Tensor:
        """(N,) signed distances to the surface."""
        distances = self._tree(points)
        if self.overlaps:
            inside = torch.nonzero(distances < 0)[:, 0]
            nearest = self._tree.nearest(points[inside]).xyz
            hidden = inside[self.contains(nearest + _SKIN * normalize(nearest - points[inside], dim=1))]
            distances[hidden] = -torch.from_numpy(self._skin.query(points[hidden].numpy(), eps=0.05)[0]).to(distances)
        return distances

    def sample(self, count: int, seed: int | np.random.Generator) -> SurfaceSamples:
        """Points spread uniformly over the surface."""
        rng = np.random.default_rng(seed)
        if not (self.overlaps and count):
            return sample_surface(self.mesh, count, rng)
        drawn = sample_surface(self.mesh, 2 * count + _PROBES, rng)
        exposed = np.flatnonzero(~self._sides(drawn).all(dim=0))
        kept = torch.from_numpy(np.resize(exposed, count))
        return SurfaceSamples(drawn.xyz[kept], drawn.face[kept], drawn.corners[kept], drawn.weights[kept])

    def _sides(self, samples: SurfaceSamples) -> Tensor:
        step = _SKIN * self._normals[samples.face]
        return self.contains(torch.stack([samples.xyz + step, samples.xyz - step]))

    @functools.cached_property
    def _skin(self) -> cKDTree:
        """SciPy's tree, for its approximate search. From deep inside a solid, an exact one visits most leaves."""
        return cKDTree(self.sample(_SKIN_POINTS, 0).xyz, balanced_tree=False)


def as_solid(mesh: Mesh, placement: Placement | None = None) -> tuple[Solid, Placement]:
    """A user's mesh, moved into a cube, which by default is its own. What was wrong with it is logged."""
    require(
        len(mesh.faces) > 0, f"{mesh.name} has no faces, and a distance field needs a surface. Give a triangle mesh."
    )
    bare = weld(mesh)
    require(
        bool(face_normals(bare).any()),
        f"{mesh.name} has no extent: its faces lie on one point or line. Check how it was exported.",
    )
    bare = _without_stray_vertices(bare)
    placement = placement or place(bare.xyz, bare.metres_per_unit)
    local = placement.mesh_to_cube(replace(bare, faces=_single_sided(bare)))
    turned = _turned_faces(local)
    solid = Solid(_turn(local, turned))
    if turned.all():
        _log.warning("%s is inside out, so its faces were turned over.", mesh.name)
    elif turned.any():
        _log.warning("%s has %d faces that point inwards, which were turned over.", mesh.name, turned.sum())
    if open_edges := topology(local).open_edges:
        _log.warning("%s is open along %d edges. The winding number closes its holes.", mesh.name, open_edges)
    if solid.sheet_share > 0.05:
        _log.warning(
            "%.0f%% of %s is a sheet with no inside. Distances to it are fitted, but meshes of the field will lack it.",
            100 * solid.sheet_share,
            mesh.name,
        )
    return solid, placement


def _single_sided(mesh: Mesh) -> np.ndarray:
    """The faces, with those that are there twice settled.

    A pair that is buried in the solid, as where two parts meet or a core fills a cavity, is no surface and goes. Of any
    other pair, which is a face that was exported with a back, one stays.
    """
    first, distinct = distinct_rows(np.sort(mesh.faces, axis=1))
    copies = np.bincount(distinct)
    # In a mesh that is wholly double-sided, a wall between two parts is there four times.
    doubled, buried = copies > copies.min(), np.zeros(len(first), bool)
    if doubled.any():
        buried[doubled] = _buried(*(Mesh(mesh.xyz, mesh.faces[first[which]]) for which in (doubled, ~doubled)))
    if repeated := np.count_nonzero(copies[~buried] > 1):
        _log.warning("%s has %d faces twice, and one of each was kept.", mesh.name, repeated)
    return mesh.faces[first[~buried]]


def _buried(pairs: Mesh, single: Mesh) -> np.ndarray:
    """(F,) whether each doubled face lies inside the solid that the others bound, judged patch by patch."""
    single = _turn(single, patches(single)[1])
    winding = MeshDistance(single.xyz, single.faces).winding_numbers(pairs.xyz[pairs.faces].mean(axis=1)).numpy()
    patch = patches(pairs)[0]
    return (np.bincount(patch, np.abs(winding)) / np.bincount(patch) > _BURIED)[patch]


def _without_stray_vertices(mesh: Mesh) -> Mesh:
    """A vertex or a triangle that was thrown far off would set the size of the cube, and leave the shape a speck."""
    offsets = np.linalg.norm(mesh.xyz - np.median(mesh.xyz, axis=0), axis=1)
    stray = offsets > _STRAY * np.quantile(offsets, 0.95)
    if len(offsets) < 100 or not 0 < stray.sum() <= 3:
        return mesh
    _log.warning("%s has %d vertices far from all the rest. Their faces are left out.", mesh.name, stray.sum())
    return weld(replace(mesh, faces=mesh.faces[~stray[mesh.faces].any(axis=1)]))


def _turned_faces(mesh: Mesh) -> np.ndarray:
    """Which faces point inwards: against their neighbours, with the whole mesh, or with a piece of it."""
    patch, turned = patches(mesh)
    agreed = _turn(mesh, turned)
    tree = MeshDistance(agreed.xyz, agreed.faces)
    # The winding number is 0 and 1 on the two sides of a sound face, even a cavity's; 0 and -1 for a piece inside out.
    centres, step = agreed.xyz[agreed.faces].mean(axis=1), _SKIN * face_normals(agreed).numpy()
    winding = tree.winding_numbers(np.stack([centres + step, centres - step])).mean(dim=0).numpy()
    # Where faces were at odds, the vote may have turned an outer shell the wrong way, and its cavities must not follow.
    whole = tree.inside_out and not turned.any()
    means = np.bincount(patch, -winding if tree.inside_out != whole else winding) / np.bincount(patch)
    return turned ^ whole ^ ((means > -1.25) & (means < -0.25))[patch]


def _turn(mesh: Mesh, turned: np.ndarray) -> Mesh:
    return replace(mesh, faces=np.where(turned[:, None], mesh.faces[:, ::-1], mesh.faces))
