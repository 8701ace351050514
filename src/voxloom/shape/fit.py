"""Fitting a field to a mesh."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from voxloom.config import require
from voxloom.datasets.shapes import open_shape
from voxloom.engine.cursor import Cursor
from voxloom.engine.settings import TrainSettings
from voxloom.engine.task import Loss, Objective, Samples, Task
from voxloom.report.sections import Section
from voxloom.shape.evaluation import volume_scores
from voxloom.shape.model import CubeField, describe
from voxloom.shape.networks import GridNetwork, NetworkSettings
from voxloom.shape.samples import SampleSettings, draw_points, from_pool, shuffled
from voxloom.shape.solid import as_solid
from voxloom.shape.views import slices, surface_section

_STEPS_IN_AN_EPOCH = 100
_VALIDATION_POINTS = 2**15


@dataclass(frozen=True, kw_only=True)
class FitSettings(TrainSettings):
    model: NetworkSettings = field(default_factory=NetworkSettings)
    samples: SampleSettings = field(default_factory=SampleSettings)
    loss: Literal["squared", "relative"] = "squared"
    """`relative` is |f - d| / (|d| + 0.01), which attends most to the surface."""
    clamp: float | None = None
    """The largest distance to fit, in halves of the cube's side."""
    total_variation: float = 0.0
    """The weight of a penalty on rough tri-planes."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.clamp is None or 0 < self.clamp < math.inf, "clamp must be positive.")
        require(self.total_variation >= 0, "total_variation cannot be negative.")
        require(not self.total_variation or self.model.encoding == "triplane", "total_variation needs tri-planes.")


class FitTask(Task):
    defaults = FitSettings()
    settings: FitSettings
    model: GridNetwork

    def __init__(self, settings: FitSettings) -> None:
        super().__init__(settings)
        self.solid, self.placement = as_solid(open_shape(settings.data))
        self.model = GridNetwork(settings.model)

    def objectives(self) -> list[Objective]:
        return [Objective("fit", self.model, self.loss, self.settings.optimizer)]

    def batches(self, cursor: Cursor) -> Samples:
        samples = self.settings.samples
        if not samples.pool:
            return Samples(_STEPS_IN_AN_EPOCH, lambda _, rng: self._labelled(samples.points, rng), torch.cat)
        with cursor.phase("measuring distances"):
            rng = cursor.rng(0)
            return from_pool(shuffled(self._labelled(samples.pool, rng), rng), samples.points)

    def _labelled(self, count: int, rng: np.random.Generator) -> Tensor:
        """(count, 4) points and their signed distances."""

        def surface(wanted: int) -> Tensor:
            if self.settings.samples.vertices_only:
                return self.solid.mesh.xyz[torch.from_numpy(rng.integers(len(self.solid.mesh.xyz), size=wanted))]
            return self.solid.sample(wanted, rng).xyz

        points, on = draw_points(surface, count, self.settings.samples, rng)
        distances = torch.cat([torch.zeros(on), self.solid.distance(points[on:])])
        limit = self.settings.clamp or math.inf
        return torch.column_stack([points, distances.clamp(-limit, limit)])

    def loss(self, batch: Tensor, cursor: Cursor) -> dict[str, Loss]:
        terms = {"distance": distance_loss(self.model, batch, self.settings.loss)}
        if self.settings.total_variation:
            terms["variation"] = Loss(self.model.total_variation(), 1, self.settings.total_variation)
        return terms

    def evaluate(self, cursor: Cursor) -> Mapping[str, float]:
        cube = CubeField(self.model)
        points = self.solid.sample(_VALIDATION_POINTS // 4, cursor.rng(1)).xyz.float().to(cube.device)
        distances, gradients = self.model.with_gradient(points)
        return {
            **volume_scores(cube, self.solid, _VALIDATION_POINTS, cursor.rng(2)),
            "surface_error": float(distances.abs().mean()) * self.placement.scale,
            "gradient_length": float(gradients.norm(dim=1).mean()),
        }

    def preview(self, cursor: Cursor) -> dict[str, np.ndarray]:
        return {"slices": slices(CubeField(self.model))}

    def card(self) -> dict[str, Any]:
        return {**describe(self.settings.model, self.placement), "training_data": Path(self.solid.mesh.name).name}

    def report(self, cursor: Cursor) -> list[Section]:
        return [surface_section("The fitted surface", CubeField(self.model), self.placement, self.solid)]


def distance_loss(network: GridNetwork, batch: Tensor, kind: str) -> Loss:
    """The misfit to (N, 4) points and distances."""
    errors = network(batch[:, :3]) - batch[:, 3]
    return Loss((errors.square() if kind == "squared" else errors.abs() / (batch[:, 3].abs() + 0.01)).sum(), len(batch))
