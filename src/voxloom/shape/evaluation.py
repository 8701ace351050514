"""Scoring a field against a mesh or a cloud. Lengths are in halves of the fitted cube's side."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from voxloom.config import require
from voxloom.errors import InputError
from voxloom.geometry.arrays import spread
from voxloom.geometry.cloud import PointCloud
from voxloom.geometry.connectivity import topology
from voxloom.geometry.curvature import face_normals, mean_curvature, vertex_normals
from voxloom.geometry.mesh import Mesh
from voxloom.geometry.sampling import sample_surface
from voxloom.metrics.surface import match_points
from voxloom.ops.mesh_distance import MeshDistance
from voxloom.shape.derivatives import Method
from voxloom.shape.model import CubeField, Field
from voxloom.shape.solid import Solid, as_solid
from voxloom.shape.sources import open_source

_SQUARED_THRESHOLDS = (1e-5, 2e-5)


@dataclass(frozen=True, kw_only=True)
class EvaluateSettings:
    resolution: int = 256
    """Of the mesh that is extracted."""
    points: int = 300_000
    """On each surface for Chamfer distance and F-score, and in the volume for IoU."""
    derivative_points: int = 2**14
    methods: tuple[Method, ...] = ("polynomial", "autodiff", "central")
    """The operators to score. The first gives the plain names, and each gives `name/method`."""
    radius: float | None = None
    """In the mesh's units. By default it is automatic."""
    seed: int = 0

    def __post_init__(self) -> None:
        require(min(self.points, self.derivative_points) >= 1, "points and derivative_points must be positive.")
        require(len(self.methods) > 0 and self.seed >= 0, "methods cannot be empty, nor seed negative.")


def evaluate(model: Field, card: Mapping[str, Any], data: str, settings: EvaluateSettings) -> dict[str, Any]:
    """Scores against a mesh or a cloud in the same coordinates as the one that was fitted, and usually that one."""
    cube, placement, source = model.cube, model.placement, open_source(data)
    if isinstance(source, PointCloud):
        return _cloud_scores(model, card, source, settings)
    solid, _ = as_solid(source, placement)
    _require_overlap(solid.mesh.xyz, data, card)
    surface, rng = placement.mesh_to_cube(model.mesh(settings.resolution)), np.random.default_rng(settings.seed)
    metrics = volume_scores(cube, solid, settings.points, rng, surface) | _surface_scores(surface, solid, settings, rng)
    samples = solid.sample(settings.derivative_points, rng)
    points = placement.from_cube(samples.xyz)
    normals = normalize(samples.interpolate(vertex_normals(solid.mesh)), dim=1)
    curvatures = samples.interpolate(mean_curvature(solid.mesh))
    for index, method in enumerate(settings.methods):
        found_normals = model.normals(points, method=method, radius=settings.radius)
        found_curvatures = model.mean_curvature(points, method=method, radius=settings.radius) * placement.scale
        scores = _derivative_scores(found_normals, normals, found_curvatures, curvatures)
        metrics |= ({} if index else scores) | {f"{name}/{method}": value for name, value in scores.items()}
    radii = [settings.radius or model.radius(order, method=settings.methods[0]) for order in (1, 2)]
    ours, theirs = topology(surface), topology(solid.mesh)
    shapes = {"genus": ours.genus, "true_genus": theirs.genus, "pieces": ours.pieces, "true_pieces": theirs.pieces}
    return {"metrics": metrics, **shapes, "normal_radius": radii[0], "curvature_radius": radii[1]}


def _require_overlap(xyz: np.ndarray, name: str, card: Mapping[str, Any]) -> None:
    if (xyz.min(axis=0) > 1).any() or (xyz.max(axis=0) < -1).any():
        raise InputError(
            f"{name} lies wholly outside the cube of this field, which was fitted to {card['training_data']['name']}. "
            "Give a shape in the same units and position."
        )


def _cloud_scores(
    model: Field, card: Mapping[str, Any], cloud: PointCloud, settings: EvaluateSettings
) -> dict[str, Any]:
    """Points have no inside and no true normals, so all that they tell is how far the surface is from them."""
    require(bool(cloud.valid.any()), f"{cloud.name} has no valid points. Give a scan or a mesh of the shape.")
    points = model.placement.to_cube(torch.from_numpy(cloud.xyz[cloud.valid]))
    _require_overlap(points.numpy(), cloud.name, card)
    points = points[spread(len(points), settings.points)]
    surface = model.placement.mesh_to_cube(model.mesh(settings.resolution))
    distances = (MeshDistance(surface.xyz, surface.faces).nearest(points).xyz - points).norm(dim=1).numpy()
    median, most = np.quantile(distances, [0.5, 0.95]).tolist()
    shape = topology(surface)
    metrics = {"point_distance": median, "point_distance_95": most}
    return {"metrics": metrics, "genus": shape.genus, "pieces": shape.pieces, "length_unit": model.placement.scale}


def volume_scores(
    field: CubeField, solid: Solid, count: int, rng: np.random.Generator, surface: Mesh | None = None
) -> dict[str, float]:
    """IoU and the share of right signs, in a box a little larger than the solid and the field's `surface`."""
    vertices = solid.mesh.xyz if surface is None else np.concatenate([solid.mesh.xyz, surface.xyz])
    low, high = torch.from_numpy(vertices).aminmax(dim=0)
    margin = 0.02 * (high - low).norm()
    points = (low - margin + (high - low + 2 * margin) * torch.from_numpy(rng.random((count, 3)))).float()
    ours, theirs = field(points) < 0, solid.contains(points)
    overlap = {"iou": int((ours & theirs).sum()) / int((ours | theirs).sum())} if theirs.any() else {}
    return {**overlap, "sign_accuracy": float((ours == theirs).float().mean())}


def degrees_between(a: Tensor, b: Tensor) -> Tensor:
    """(N,) angles between (N, 3) unit vectors. A zero vector is at 90 degrees to any other."""
    return (2 * torch.atan2((a - b).norm(dim=1), (a + b).norm(dim=1))).rad2deg()


def _derivative_scores(
    normals: Tensor, true_normals: Tensor, curvatures: Tensor, true_curvatures: Tensor
) -> dict[str, float]:
    angles = degrees_between(normals, true_normals)
    relative = (curvatures - true_curvatures) / true_curvatures.abs().clamp(min=1)
    return {
        "normal_error": float(angles.mean()),
        "normal_l2": float((normals - true_normals).norm(dim=1).mean()),
        **{f"normals_within_{limit}": float((angles <= limit).float().mean()) for limit in (1, 2)},
        "curvature_error": float(relative.abs().mean()),
        "curvature_rms": float(relative.square().mean() ** 0.5),
    }


def _surface_scores(
    surface: Mesh, solid: Solid, settings: EvaluateSettings, rng: np.random.Generator
) -> dict[str, float]:
    ours, theirs = sample_surface(surface, settings.points, rng), solid.sample(settings.points, rng)
    matches = match_points(ours.xyz, theirs.xyz)
    strict, loose = (matches.metrics(squared**0.5) for squared in _SQUARED_THRESHOLDS)
    normals = face_normals(surface)[ours.face], face_normals(solid.mesh)[theirs.face]
    return {
        "chamfer": strict["chamfer"],
        "f_score": strict["f_score"],
        "f_score_loose": loose["f_score"],
        "normal_consistency": matches.normal_consistency(*normals),
    }
