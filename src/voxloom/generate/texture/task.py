"""Training the texture model, as a variational autoencoder with an adversary."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from voxloom.config import require
from voxloom.datasets.people.dataset import PeopleSettings, whiten
from voxloom.engine.cursor import Cursor
from voxloom.engine.settings import Best, OptimizerSettings, TrainSettings
from voxloom.engine.task import Loss, Objective
from voxloom.errors import InputError
from voxloom.generate import losses
from voxloom.generate.discriminators import PhotoDiscriminator
from voxloom.generate.evaluation import scores
from voxloom.generate.features import perceptual_distance, pretrained_resnet
from voxloom.generate.layout.network import to_labels
from voxloom.generate.losses import Adversary, DiscriminatorSettings, mean_of
from voxloom.generate.model import TEXTURE, TextureModel, describe_data
from voxloom.generate.pictures import color_labels, grid, to_pixels
from voxloom.generate.texture.network import TextureNetwork, TextureNetworkSettings
from voxloom.generate.training import StageTask
from voxloom.metrics.images import masked_l1

_ADAM = OptimizerSettings(lr=2e-3, betas=(0.0, 0.99))
_DISCRIMINATOR = DiscriminatorSettings(widths=(128, 256, 512, 512, 512, 512, 512), r1=5.0, r1_every=16, optimizer=_ADAM)
_SAMPLED_PEOPLE = 1024
_SHOWN_WITH_BACKGROUND = 0.25


@dataclass(frozen=True, kw_only=True)
class TextureLosses:
    """The weights of the painter's terms."""

    l1: float = 1.0
    perceptual: float = 1.0
    divergence: float = 0.01
    """Of the mean over the code's dimensions."""
    adversarial: float = 1.0

    def __post_init__(self) -> None:
        require(min(vars(self).values()) >= 0, "no weight can be negative.")


@dataclass(frozen=True, kw_only=True)
class TextureSettings(TrainSettings):
    model: TextureNetworkSettings = field(default_factory=TextureNetworkSettings)
    dataset: PeopleSettings = field(default_factory=PeopleSettings)
    critic: DiscriminatorSettings = field(default=_DISCRIMINATOR)
    losses: TextureLosses = field(default_factory=TextureLosses)
    backbone_weights: str = "hub"
    """ResNet-18 weights for the perceptual loss: `hub`, a file, or `none` to go without it."""
    flip: bool = True
    """Mirror half of the pairs, with left and right classes swapped, unless unnamed classes keep to one side."""
    validation_samples: int = 256
    optimizer: OptimizerSettings = field(default=_ADAM)
    average: float = 0.999
    best: Best = field(default=Best(metric="l1", mode="min"))

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.validation_samples >= 1, "validation_samples must be at least 1.")


class TextureTask(StageTask):
    defaults = TextureSettings()
    inherited: ClassVar = {"dataset.mask_background": "masked"}
    heads = ("layout_encoder.0.", "guides.", "class_colors.")
    needs_photos = True
    settings: TextureSettings
    model: TextureNetwork

    def __init__(self, settings: TextureSettings) -> None:
        super().__init__(settings)
        if bare := next((person for person in (*self.data.train, *self.data.validation) if person.photo is None), None):
            raise InputError(f"{bare.name} has no photograph, which a texture model needs. Add them in images/.")
        self._build()
        source = settings.backbone_weights if settings.losses.perceptual else "none"
        self.backbone = pretrained_resnet(source, stages=2, purpose="the perceptual loss")

    def inherit(self, card: Mapping[str, Any], *, continuing: bool) -> None:
        super().inherit(card, continuing=continuing)
        if self.train.frame != self.model.frame:
            self._build()

    def _build(self) -> None:
        settings, frame, masked = self.settings, self.train.frame, self.settings.dataset.mask_background
        self.model = TextureNetwork(settings.model, frame, len(self.data.parts), masked=masked)
        mean_colors = scores.mean_colors(self.train, _SAMPLED_PEOPLE, masked=masked)
        self.painter = TextureModel(self.model, self.data.parts, mean_colors)
        self.adversary = Adversary(PhotoDiscriminator(frame, settings.critic.widths), settings.critic, colors=True)

    def objectives(self) -> list[Objective]:
        return [
            Objective("painter", self.model, self.painter_loss, self.settings.optimizer, {"class_colors": 0.3}),
            Objective("critic", self.adversary.discriminator, self.discriminator_loss, self.settings.critic.optimizer),
        ]

    def painter_loss(self, batch: list[Tensor], cursor: Cursor) -> dict[str, Loss]:
        (planes, photos), weights = batch, self.settings.losses
        real = self._target(planes, photos)
        # Some keep their background, so that a reference photograph without a map can be encoded too.
        whole = torch.rand(len(photos), 1, 1, 1, device=photos.device) < _SHOWN_WITH_BACKGROUND
        mean, log_variance = self.model.encode(torch.where(whole, photos, real))
        count, extra = len(planes), _prior_samples(len(planes)) * self.adversary.plays(cursor.step)
        codes = torch.cat([losses.sample_code(mean, log_variance), torch.randn_like(mean[:extra])])
        painted = self.model(torch.cat([planes, planes[:extra]]), codes)
        counted = 1 - planes[:, :1] if self.model.masked else torch.ones_like(planes[:, :1])
        terms = {
            "l1": mean_of(masked_l1(painted[:count], real, counted), weights.l1),
            "divergence": mean_of(losses.divergence(mean, log_variance).mean(dim=1), weights.divergence),
        }
        if extra:
            terms["adversarial"] = self.adversary.generator_loss(painted[-2 * extra :], weights.adversarial)
        if self.backbone is not None:
            terms["perceptual"] = mean_of(perceptual_distance(self.backbone, painted[:count], real), weights.perceptual)
        return terms

    def discriminator_loss(self, batch: list[Tensor], cursor: Cursor) -> dict[str, Loss]:
        """Half of the fakes are repainted photographs, and half have codes from the prior, which must look as good."""
        if not self.adversary.plays(cursor.step):
            return {}
        extra = _prior_samples(len(batch[0]))
        planes, photos = (pictures[: 2 * extra] for pictures in batch)
        real = self._target(planes, photos)
        with torch.no_grad():
            encoded = losses.sample_code(*self.model.encode(real[:extra]))
            fake = self.model(
                torch.cat([planes[:extra], planes[-extra:]]), torch.cat([encoded, torch.randn_like(encoded)])
            )
        return self.adversary.discriminator_losses(real, fake, cursor.step)

    def _target(self, planes: Tensor, photos: Tensor) -> Tensor:
        return whiten(photos, planes) if self.model.masked else photos

    def evaluate(self, cursor: Cursor) -> Mapping[str, float]:
        if not self.data.validation:
            return {}
        most = self.settings.validation_samples
        return cursor.on_first(lambda: scores.repainting_scores(self.painter, self.validation, most))

    def preview(self, cursor: Cursor) -> dict[str, np.ndarray]:
        people = self.validation if self.data.validation else self.train
        planes, photos = people.stack(people.spread(12))
        real = self._target(planes, photos)
        painted = [
            self.painter.paint(planes, codes) for codes in (self.painter.encode(real), self.painter.draw(len(real)))
        ]
        rows = [color_labels(to_labels(planes), self.data.parts), *map(to_pixels, [real, *painted])]
        return {"map, photograph, repainted and random texture": grid(rows)}

    def card(self) -> dict[str, Any]:
        fitted = {"frame": self.model.frame, "masked": self.model.masked, "mean_colors": self.painter.mean_colors}
        described = describe_data(self.data, self.settings.dataset)
        return {"architecture": TEXTURE, "preprocessing": fitted, "perceptual": self.backbone is not None, **described}


def _prior_samples(count: int) -> int:
    return math.ceil(count / 4)
