"""Fine-tuning a field until its own gradients are the clean normals that a polynomial fit finds in it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from voxloom.config import require
from voxloom.engine.cursor import Cursor
from voxloom.engine.settings import Cadence, OptimizerSettings, TrainSettings
from voxloom.engine.task import Loss, Objective, Samples
from voxloom.geometry.sampling import sample_surface
from voxloom.progress import track
from voxloom.report.sections import Picture, Section
from voxloom.shape.derivatives import Derivatives
from voxloom.shape.editing import EditTask
from voxloom.shape.evaluation import degrees_between
from voxloom.shape.model import CubeField
from voxloom.shape.render import RenderSettings, contact_sheet, field_subject, mesh_normals
from voxloom.shape.samples import SampleSettings, draw_points, from_pool, shuffled
from voxloom.shape.stencils import Stencil

_VALIDATION_POINTS = 4096
_SHAKE = 1 / 7
"""How far a pool's points are moved at each use, in teacher's radii. Unmoved, the finest grids learn them by heart."""
_LENGTH_WEIGHT = 0.1
"""Of the squared error in a gradient's length, against that in its direction. With none, the field can go flat."""
_HEAD_RATE = 0.25
"""A head that learns quickly switches its units off at the surface, where they are all near their kinks."""


@dataclass(frozen=True, kw_only=True)
class RefineSettings(TrainSettings):
    objective: Literal["weighted", "published"] = "weighted"
    """`published` is the paper's: squared errors of the distances and the unit normals, alike at every point."""
    teacher: Literal["polynomial", "central", "mesh"] = "polynomial"
    """Where the normals come from: a fit, central differences, or the nearest place on an extracted mesh."""
    radius: float | None = None
    """Of that fit or those differences, in the mesh's units. By default it is automatic."""
    stencil: Stencil = field(default=Stencil(samples=32))
    normal_weight: float = 0.014
    """Of the gradients' error, against that of the distances. More cleans the normals more, and moves the surface."""
    resolution: int = 256
    """Of the mesh that points are drawn around."""
    samples: SampleSettings = field(
        default=SampleSettings(points=2**12, pool=2**18, on_surface=0.6, near=0.25, around=0.07)
    )
    steps: int = 800
    optimizer: OptimizerSettings = field(
        default=OptimizerSettings(lr=1e-2, betas=(0.9, 0.99), eps=1e-15, schedule="cosine", warmup=0.02, final=1e-3)
    )
    every: Cadence = field(default=Cadence(validate=400, save=400, log=20))

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.radius is None or 0 < self.radius < math.inf, "radius must be positive.")
        require(0 < self.normal_weight < math.inf, "normal_weight must be positive.")
        require(self.samples.pool > 0, "samples.pool must be positive: the normals are found once, for a pool.")


PUBLISHED = {
    "objective": "published",
    "normal_weight": 1.0,
    "steps": 4000,
    "optimizer": {"lr": 2e-4, "schedule": "constant", "warmup": 0.0},
    "samples": {"on_surface": 0.5, "near": 0.375, "around": 0.0},
}
"""The paper's objective with its own settings, as changes to `RefineSettings`."""


class RefineTask(EditTask):
    """No true distances are used, so the mesh is not needed."""

    defaults = RefineSettings()
    settings: RefineSettings

    def __init__(self, settings: RefineSettings) -> None:
        super().__init__(settings, settings.resolution)
        self.original_surface = self.original.trimmed(self.original_surface)
        if settings.teacher == "mesh":
            self._teach, radius = mesh_normals(self.original_surface), 2 / settings.resolution
        else:
            given = settings.radius and settings.radius / self.placement.scale
            radius = given or self.original.derivatives(settings.teacher).radius()
            operators = Derivatives(self.original, method=settings.teacher, radius=radius, stencil=settings.stencil)
            self._teach = operators.normals
        self._shake = _SHAKE * radius

    def objectives(self) -> list[Objective]:
        if self.settings.objective == "published":
            return [Objective("refine", self.model, self.published_loss, self.settings.optimizer)]
        return [Objective("refine", self.model, self.loss, self.settings.optimizer, {"layers": _HEAD_RATE})]

    def batches(self, cursor: Cursor) -> Samples:
        samples, rng = self.settings.samples, cursor.rng(0)
        self.original.network.to(cursor.device)
        with cursor.phase("finding normals"):
            points, _ = draw_points(lambda count: self._on_surface(count, rng), samples.pool, samples, rng)
            parts = track(points.split(2**15), "Finding normals")
            return from_pool(shuffled(torch.cat([self._labelled(part) for part in parts]), rng), samples.points)

    def _on_surface(self, count: int, rng: np.random.Generator) -> Tensor:
        return sample_surface(self.original_surface, count, rng).xyz.float()

    def _labelled(self, points: Tensor) -> Tensor:
        """(N, 6) points and their clean normals."""
        return torch.column_stack([points, self._teach(points.to(self.original.device)).cpu()])

    def loss(self, batch: Tensor, cursor: Cursor) -> dict[str, Loss]:
        """Errors count by their size and not by its square, as they do in the IoU and in the mean angle."""
        points, normals = batch.split(3, dim=1)
        points = (points + self._shake * torch.randn_like(points)).clamp(-1, 1)
        targets = self.original.network(points)
        distances, gradients = self.model.with_gradient(points)
        lengths = gradients.norm(dim=1)
        turns = gradients / lengths.clamp(min=0.3)[:, None] - normals
        squares = turns.square().sum(dim=1) + _LENGTH_WEIGHT * (lengths - 1).square()
        # Away from the surface, normals are blurred across ridges of the distance, and must not pull it along.
        near, nearest = (reach / (targets.abs() + reach) for reach in (0.01, 0.003))
        return {
            "distance": Loss(((distances - targets).abs() * near).sum(), len(batch)),
            "normal": Loss(((squares + 1e-4).sqrt() * nearest**2).sum(), len(batch), self.settings.normal_weight),
        }

    def published_loss(self, batch: Tensor, cursor: Cursor) -> dict[str, Loss]:
        points, normals = batch.split(3, dim=1)
        distances, gradients = self.model.with_gradient(points)
        turns = normalize(gradients, dim=1) - normals
        return {
            "distance": Loss((distances - self.original.network(points)).square().sum(), len(batch)),
            "normal": Loss(turns.square().sum(), turns.numel(), self.settings.normal_weight),
        }

    def evaluate(self, cursor: Cursor) -> Mapping[str, float]:
        """On new surface points: how far autodiff is from the teacher, in degrees, and how far the surface moved."""
        points, normals = (
            self._labelled(self._on_surface(_VALIDATION_POINTS, cursor.rng(1))).to(cursor.device).split(3, 1)
        )
        (before, rough), (after, clean) = (net.with_gradient(points) for net in (self.original.network, self.model))
        return {
            "degrees_before": float(degrees_between(normalize(rough, dim=1), normals).mean()),
            "degrees_after": float(degrees_between(normalize(clean, dim=1), normals).mean()),
            "gradient_length": float(clean.norm(dim=1).mean()),
            "surface_shift": float((after - before).abs().mean()) * self.placement.scale,
        }

    def report(self, cursor: Cursor) -> list[Section]:
        fields = {"before": self.original, "after": CubeField(self.model)}
        subjects = [field_subject(cube, {name: cube.derivatives("autodiff").normals}) for name, cube in fields.items()]
        settings = RenderSettings(size=320, shadings=("normals", "mirror"))
        return [Picture("Autodiff normals", contact_sheet(subjects, self.original_surface.xyz, settings))]
