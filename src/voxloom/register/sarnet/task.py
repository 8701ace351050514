"""Training SARNet."""

import hashlib
import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import torch

from voxloom.config import require
from voxloom.datasets.registration.layouts import open_pairs, simulated_places
from voxloom.datasets.registration.places import Split, unseen
from voxloom.datasets.sources import warn_no_validation
from voxloom.engine.cursor import Cursor
from voxloom.engine.settings import Best, TrainSettings
from voxloom.engine.task import Loss, Objective, Samples, Task
from voxloom.geometry.poses import move
from voxloom.register.page import before_and_after
from voxloom.register.sarnet import losses
from voxloom.register.sarnet.evaluation import seeded_pair, summarise, try_pair
from voxloom.register.sarnet.model import Registrar, describe
from voxloom.register.sarnet.network import SARNet
from voxloom.register.sarnet.protocol import Mode, Pair, PairMaker, ProtocolSettings
from voxloom.register.sarnet.settings import NetworkSettings
from voxloom.report.sections import Section, Text

_log = logging.getLogger(__name__)

_PARTNER_REACH = 0.04
"""As a share of the nominal diagonal. With "no match" to choose, half of it is used."""
_SIMULATED_STREETS = 64
_VALIDATION_STREAM = 1


@dataclass(frozen=True, kw_only=True)
class SARNetSettings(TrainSettings):
    model: NetworkSettings = field(default_factory=NetworkSettings)
    protocol: ProtocolSettings = field(default=ProtocolSettings(voxel_size=0.3))
    modes: tuple[Mode, ...] = ("jitter",)
    """Each pair is made in one of these, drawn at random."""
    augment: bool = False
    """Turn, mirror and resize each training place, so that a few places are not learnt by heart."""
    simulated: float = 0.0
    """The share of training pairs that come from simulated streets, seen from 6 to 15 m apart."""
    movable: tuple[str, ...] | None = None
    """The classes on which no keypoint is put. By default, the dataset's vehicles and people."""
    split: Split = "places"
    labels: Literal["given", "predicted", "mixed"] = "given"
    """Which classes guide the matching in training. `mixed` takes turns. Validation always predicts them."""
    squared: bool = False
    """Whether the registration loss squares its errors."""
    matching: float = 0.0
    """The weight of a loss on each keypoint's partner, which the paper does not have."""
    validation_pairs: int = 200
    best: Best = field(default=Best(metric="registration_loss", mode="min"))

    def __post_init__(self) -> None:
        super().__post_init__()
        require(bool(self.modes), "modes must name at least one of clean, jitter, crop, poses and sectors.")
        require(0 <= self.simulated <= 1, "simulated is a share from 0 to 1.")
        require(
            self.matching > 0 or not (self.model.no_match or self.model.consensus),
            "model.no_match and model.consensus learn only from the loss on matches. Set matching above 0, such as 1.",
        )
        require(self.matching >= 0 and self.validation_pairs > 0, "matching and validation_pairs must be positive.")


class SARNetTask(Task):
    defaults = SARNetSettings()
    inherited: ClassVar = {"protocol.voxel_size": "voxel_size", "protocol.points": "points"}
    settings: SARNetSettings
    model: SARNet

    def __init__(self, settings: SARNetSettings) -> None:
        super().__init__(settings)
        self.data = data = open_pairs(settings.data, settings.split).with_movable(settings.movable)
        require(bool(data.train), f"{settings.data} has no training scans. Check --data and --split.")
        self.training = PairMaker(
            data,
            data.train,
            settings.modes,
            settings.protocol,
            augment=settings.augment,
            simulated=simulated_places(_SIMULATED_STREETS, data.classes) if settings.simulated else (),
            mixed=settings.simulated,
            copies=True,
        )
        if self.training.lacks_poses:
            _log.warning(
                "%s has no two nearby scans with poses, so pairs are cut from single scans, which teach less. "
                "Add each sequence's poses.txt and calib.txt.",
                settings.data,
            )
        self._fingerprints = [place.fingerprint for place in data.train]
        self.validation = self._validation_without(self._fingerprints)
        self.model = SARNet(settings.model, data.movable)
        self.heads = (
            "segmentation.classifier.",
            *(f"matchers.{index}.with_class.0." for index in range(settings.model.iterations)),
        )
        points = settings.protocol.points or data.points
        self.registrar = Registrar(self.model, data.classes, points, self.training.voxel_size)

    def _validation_without(self, seen: Iterable[str]) -> PairMaker:
        places = unseen(self.data.validation, set(seen))
        if not places:
            warn_no_validation(self.settings.data, "scans")
        return PairMaker(self.data, places, self.settings.modes, self.settings.protocol, copies=True)

    def inherit(self, card: Mapping[str, Any], *, continuing: bool) -> None:
        parent = card["training_data"]
        if "fingerprints" not in parent and parent["name"] == self.data.name and not continuing:
            # voxloom 0.1 recorded only the split, which tells the scans of the same dataset.
            places = open_pairs(self.settings.data, parent["split"]).train
            self.earlier_data = {"fingerprints": [place.fingerprint for place in places]}
        if self.earlier_data and self.validation.places:
            self.validation = self._validation_without([*self._fingerprints, *self.earlier_data["fingerprints"]])

    def objectives(self) -> list[Objective]:
        return [Objective("register", self.model, self.loss, self.settings.optimizer)]

    def batches(self, cursor: Cursor) -> Samples:
        places = self.training.places
        return Samples(len(places), self.training, name=lambda index: places[index].name)

    def loss(self, batch: Any, cursor: Cursor) -> dict[str, Loss]:
        source, target, source_labels, target_labels, truth = batch
        settings, labels = self.settings, torch.cat([source_labels, target_labels])
        given = settings.labels == "given" or (settings.labels == "mixed" and cursor.step % 2 == 0)
        output, count = self.model(source, target, labels if given else None), len(source)
        with torch.autocast(source.device.type, enabled=False):
            registration = losses.registration_loss(output.poses, truth, source, settings.squared)
            segmentation = losses.segmentation_loss(output.logits, labels.gather(1, output.rows))
            terms = {
                "registration": Loss(count * registration, count, 0.0),
                "segmentation": Loss(count * segmentation, count, 0.0),
            }
            if settings.matching:
                reach = _PARTNER_REACH * self.data.diagonal
                if settings.model.no_match:
                    matching = losses.assignment_loss(output, truth, reach / 2)
                else:
                    matching = losses.matching_loss(output, truth, reach)
                weight = settings.matching
                if settings.model.consensus:  # Its pose has no gradient, so the matches take its place in the balance.
                    registration, weight = weight * matching, 0.0
                terms["matching"] = Loss(count * matching, count, weight)
            balanced = losses.balanced(registration, segmentation, self.model.log_scales)
        return {"balanced": Loss(count * balanced, count), **terms}

    def _held_out(self, index: int) -> tuple[str, Pair]:
        return seeded_pair(self.validation, index, self.settings.validation_pairs, (_VALIDATION_STREAM,))

    def evaluate(self, cursor: Cursor) -> Mapping[str, float]:
        if not self.validation.places:
            return {}
        count = self.settings.validation_pairs
        trials = cursor.map(lambda index: try_pair(self.registrar, self._held_out(index)[1], given=False), count)
        scores = summarise([trial.errors for trial in trials], (2.0,), (0.5,))
        return {
            "registration_loss": sum(trial.loss for trial in trials) / count,
            **{name: scores[name] for name in ("recall", "rotation_degrees", "translation_metres")},
            "label_accuracy": sum(trial.accuracy for trial in trials) / count,
        }

    def card(self) -> dict[str, Any]:
        training = {
            "name": self.data.name,
            "scans": len(self.data.train),
            "split": self.settings.split,
            "modes": self.settings.modes,
            "fingerprints": self._fingerprints,
            "digest": hashlib.sha256("".join(self._fingerprints).encode()).hexdigest(),
        }
        return {**describe(self.registrar, self.settings.model), "training_data": training}

    def report(self, cursor: Cursor) -> list[Section]:
        if not self.validation.places:
            return [Text("No validation", f"{self.data.name} has no held-out scans, so there are no scores.")]
        name, pair = self._held_out(0)
        trial = try_pair(self.registrar, pair, given=False)
        copied = " Both clouds are cut from that one scan." if self.validation.lacks_poses else ""
        caption = (
            f"{name} of {self.data.name}, held out from training.{copied} With predicted labels and no "
            f"refinement, the pose is off by {trial.errors[0]:.2f} degrees and {trial.errors[1]:.2f} m."
        )
        return before_and_after(pair.source, pair.target, move(trial.pose, pair.source), caption)
