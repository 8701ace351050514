"""Training the layout generator."""

import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from voxloom.config import require
from voxloom.datasets.people.dataset import Loaded, PeopleSettings
from voxloom.engine.cursor import Cursor
from voxloom.engine.settings import Best, OptimizerSettings, TrainSettings
from voxloom.engine.task import Loss, Objective, Samples, Task
from voxloom.generate import losses
from voxloom.generate.animations import turntable
from voxloom.generate.data import class_table, open_training_data, training_samples
from voxloom.generate.discriminators import LayoutCritic
from voxloom.generate.evaluation import scores
from voxloom.generate.layout.camera import Framing
from voxloom.generate.layout.encoder import LayoutEncoder
from voxloom.generate.layout.framing import fit_framing
from voxloom.generate.layout.network import LayoutGenerator, LayoutNetworkSettings
from voxloom.generate.layout.rendering import Figures
from voxloom.generate.losses import Adversary, CriticSettings, mean_of
from voxloom.generate.model import LAYOUT, LayoutModel, describe_data
from voxloom.generate.pictures import color_labels, grid
from voxloom.report.sections import Section

_log = logging.getLogger(__name__)

_SURVEYED_PIXELS = 2**22
_ENCODER_RATE = 0.3
_BACKGROUND_WEIGHT = 0.9
"""Below 1, a thin limb whose place is in doubt is drawn rather than left out."""


@dataclass(frozen=True, kw_only=True)
class LayoutLosses:
    """The weights of the generator's terms."""

    adversarial: float = 1.0
    silhouette: float = 0.01
    """Changing the clothes keeps the outline. A solid generator needs no loss for that."""
    area: float = 1e-4
    """Changing the pose keeps the areas of the parts."""
    area_from: int = 100_000
    """The step at which `area` begins."""
    area_floor: float = 0.01
    """Pixels added to each part's area, before dividing by it."""
    redrawing: float = 0.0
    """Cross-entropy on real maps, redrawn from the codes that an encoder guesses. Not in the published method."""
    divergence: float = 0.001
    """With `redrawing`: the price of a nat in those codes."""

    def __post_init__(self) -> None:
        require(min(vars(self).values()) >= 0 and self.area_floor > 0, "none can be negative, nor area_floor 0.")


@dataclass(frozen=True, kw_only=True)
class LayoutSettings(TrainSettings):
    model: LayoutNetworkSettings = field(default_factory=LayoutNetworkSettings)
    dataset: PeopleSettings = field(default_factory=PeopleSettings)
    critic: CriticSettings = field(default_factory=CriticSettings)
    critic_stride: int = 1
    """Of the critic's first layer."""
    losses: LayoutLosses = field(default_factory=LayoutLosses)
    flip: bool = False
    """Mirror half of the maps, with left and right classes swapped."""
    validation_samples: int = 256
    optimizer: OptimizerSettings = field(default=OptimizerSettings(name="rmsprop", lr=1e-4))
    average: float = 0.999
    best: Best = field(default=Best(metric="mismatch", mode="min"))

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.validation_samples >= 2, "validation_samples must be at least 2.")
        require(self.critic_stride >= 1, "critic_stride must be at least 1.")
        require(self.model.fit_framing or not self.losses.redrawing, "losses.redrawing needs model.fit_framing.")
        require(self.critic.every == 1 or self.losses.redrawing > 0, "critic.every above 1 needs losses.redrawing.")


class LayoutTask(Task):
    defaults = LayoutSettings()
    heads = ("upsampler.logits.",)
    settings: LayoutSettings
    model: LayoutGenerator

    def __init__(self, settings: LayoutSettings) -> None:
        super().__init__(settings)
        shape = settings.model
        self.data = data = open_training_data(settings.data, settings.dataset, shape.resolution)
        frame, classes = data.frame(shape.resolution), len(data.parts)
        self.train, self.validation = (
            Loaded(each, data.parts, frame, photos=False) for each in (data.train, data.validation)
        )
        survey = self.train.stack(self.train.spread(min(512, _SURVEYED_PIXELS // math.prod(frame) + 1)))[0]
        turn = data.turn if shape.turn_degrees is None else math.radians(shape.turn_degrees)
        framing = Framing(frame=frame, stride=shape.stride, turn=turn)
        self.model = LayoutGenerator(
            shape, fit_framing(1 - survey[:, 0], framing) if shape.fit_framing else framing, classes
        )
        self.layouts = LayoutModel(self.model, data.parts)
        self.encoder = LayoutEncoder(self.model, survey) if settings.losses.redrawing else None
        critic = LayoutCritic(classes, frame, settings.critic.widths, settings.critic_stride)
        self.adversary = Adversary(critic, settings.critic, colors=False)
        _log.info("Taking the people to turn up to %.0f degrees either way (--model.turn-degrees).", math.degrees(turn))

    def inherit(self, card: Mapping[str, Any], *, continuing: bool) -> None:
        self.data = data = self.data.without(self.earlier_data.get("fingerprints", ()))
        self.validation = Loaded(data.validation, data.parts, data.frame(self.settings.model.resolution), photos=False)

    def objectives(self) -> list[Objective]:
        learners = nn.ModuleDict({"generator": self.model, **({"encoder": self.encoder} if self.encoder else {})})
        return [
            Objective("generator", learners, self.generator_loss, self.settings.optimizer, {"encoder": _ENCODER_RATE}),
            Objective("critic", self.adversary.critic, self.critic_loss, self.settings.critic.optimizer),
        ]

    def batches(self, cursor: Cursor) -> Samples:
        return training_samples(self.train, self.data.mirror if self.settings.flip else None)

    def generator_loss(self, batch: list[Tensor], cursor: Cursor) -> dict[str, Loss]:
        real, weights = batch[0], self.settings.losses
        terms = self._sample_losses(self._fakes(real), cursor.step) if self.adversary.plays(cursor.step) else {}
        if self.encoder is not None:
            guessed, information = self.encoder(real)
            each = -(real * self.model.log_probabilities(self.model.logits(guessed))).mean(dim=(2, 3))
            misfit = _BACKGROUND_WEIGHT * each[:, 0] + each[:, 1:].sum(dim=1)
            terms["redrawing"] = mean_of(misfit, weights.redrawing)
            terms["divergence"] = mean_of(information, weights.divergence * weights.redrawing)
        return terms

    def _sample_losses(self, count: int, step: int) -> dict[str, Loss]:
        figures = self.model.draw(count)
        fake = self.model(figures)
        terms = {"adversarial": self.adversary.generator_loss(fake, self.settings.losses.adversarial)}
        if self.encoder is not None:
            terms["turn"] = mean_of(self.encoder.turn_error(fake, figures.view.turn), 0.1)
        return terms | self._consistency(figures, fake, step)

    def _fakes(self, real: Tensor) -> int:
        """Where redrawing does most of the teaching, half as many samples go to the critic."""
        return math.ceil(len(real) / 2) if self.encoder else len(real)

    def _consistency(self, figures: Figures, fake: Tensor, step: int) -> dict[str, Loss]:
        """Both terms keep each figure's view, and change one of its codes."""
        weights, others, terms = self.settings.losses, self.model.draw(len(figures)), {}
        if weights.silhouette and not self.settings.model.solid:
            reclothed = self.model(replace(figures, garment=others.garment))
            terms["silhouette"] = mean_of(losses.silhouette_change(fake, reclothed), weights.silhouette)
        if weights.area and step >= weights.area_from:
            reposed = self.model(replace(figures, pose=others.pose))
            terms["area"] = Loss(losses.area_change(fake, reposed, weights.area_floor).sum(), 1, weights.area)
        return terms

    def critic_loss(self, batch: list[Tensor], cursor: Cursor) -> dict[str, Loss]:
        if not self.adversary.plays(cursor.step):
            return {}
        count = self._fakes(batch[0])
        with torch.no_grad():
            fake = self.model(self.model.draw(count))
        return self.adversary.critic_losses(batch[0][:count], fake, cursor.step)

    def evaluate(self, cursor: Cursor) -> Mapping[str, float]:
        return cursor.on_first(self._scores) if self.data.validation else {}

    def _scores(self) -> dict[str, float]:
        count = self.settings.validation_samples
        figures, real = self.layouts.draw(count), scores.real_labels(self.validation, count)
        likeness = scores.likeness_scores(self.layouts.labels(figures), real, self.data.parts.names)
        return likeness | scores.control_scores(self.layouts, figures)

    def preview(self, cursor: Cursor) -> dict[str, np.ndarray]:
        figures = self.layouts.draw(24)
        first, row = figures[[0] * 12], figures[:12]
        changes = [
            replace(first, pose=row.pose),
            replace(first, garment=row.garment),
            turntable(self.layouts, first[:1], 12),
        ]
        sheets = {"samples": [row, figures[12:]], "pose, garment and turn": changes}
        return {
            name: grid([color_labels(self.layouts.labels(each), self.data.parts) for each in rows])
            for name, rows in sheets.items()
        }

    def card(self) -> dict[str, Any]:
        described = describe_data(self.data, self.settings.dataset)
        return {"architecture": LAYOUT, "preprocessing": self.model.framing, **described}

    def report(self, cursor: Cursor) -> list[Section]:
        return [class_table(self.data)]
