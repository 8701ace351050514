"""Training a segmenter."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from voxloom.config import require
from voxloom.datasets.augment import AugmentSettings
from voxloom.datasets.labelled import IGNORED, DatasetSettings, LabelledCloud, Scan
from voxloom.datasets.segmentation import open_segmentation
from voxloom.datasets.sources import warn_no_validation
from voxloom.engine.cursor import Cursor
from voxloom.engine.model_file import read_model
from voxloom.engine.settings import Best, TrainSettings
from voxloom.engine.task import Loss, Objective, Samples, Task
from voxloom.errors import InputError
from voxloom.geometry.tensors import spread
from voxloom.geometry.voxels import SparseVoxels
from voxloom.io.hub import is_hub_address
from voxloom.metrics.confusion import class_metrics
from voxloom.report.plan_view import plan_view
from voxloom.report.sections import Section, Text
from voxloom.segment import features, losses
from voxloom.segment.evaluation import class_sections, prediction_scene, score
from voxloom.segment.networks import NetworkSettings, build_network
from voxloom.segment.samples import Batch, Sampler, collate
from voxloom.segment.segmenter import Segmenter, describe

_log = logging.getLogger(__name__)

_SURVEYED_SCANS = 24
_SURVEYED_POINTS = 20_000_000


@dataclass(frozen=True, kw_only=True)
class SegmentSettings(TrainSettings):
    model: NetworkSettings = field(default_factory=NetworkSettings)
    dataset: DatasetSettings = field(default_factory=DatasetSettings)
    augment: AugmentSettings = field(default_factory=AugmentSettings)
    voxel_size: float | None = None
    """In metres. By default `coarsening` times the dataset's customary size, or times one that suits its density."""
    coarsening: float = 1.0
    features: tuple[str, ...] | None = None
    """Any of xyz, z, range, height, colors and the clouds' fields. By default, chosen from the data."""
    crop: int = 150_000
    """The most voxels in one sample."""
    patch_sizes: tuple[int, int] | None = None
    """The fewest and most voxels in the patches around labels that fill a sample, where a scan has few labels."""
    balance: float = 0.0
    """Outside patches, a class weighs its share of the points to the power of minus this: 0 is plain cross-entropy."""
    lovasz: float = 0.0
    """The weight of the Lovász term, which optimises IoU directly."""
    best: Best = field(default=Best(metric="miou"))

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.voxel_size is None or 0 < self.voxel_size < math.inf, "voxel_size must be positive.")
        require(self.coarsening > 0 and self.crop > 0, "coarsening and crop must be positive.")
        fewest, most = self.patch_sizes or (1, 1)
        require(0 < fewest <= most, "patch_sizes are the fewest and the most voxels, such as 150,3000.")
        require(self.balance >= 0 and self.lovasz >= 0, "balance and lovasz cannot be negative.")


class SegmentTask(Task):
    defaults = SegmentSettings()
    heads = ("classifier.",)
    settings: SegmentSettings

    def __init__(self, settings: SegmentSettings) -> None:
        super().__init__(settings)
        self.data = open_segmentation(settings.data, settings.dataset)
        if not self.data.train:
            raise InputError(f"{settings.data} has no training scans. Check --data; sequence 08 only validates.")
        if not self.data.validation:
            warn_no_validation(settings.data, "scans")
        survey = _survey(self.data.train)
        self.shares = class_shares(survey, len(self.data.classes))
        if not self.shares.any() and len(survey) == len(self.data.train):
            raise InputError(f"The training scans of {settings.data} have no labelled points. Check their labels.")
        preprocessing = self._preprocessing(survey)
        self.model = build_network(settings.model, preprocessing.channels, len(self.data.classes))
        self.segmenter = Segmenter(self.model, preprocessing, self.data.classes)
        _log.info("Voxels of %g m, with %s.", preprocessing.voxel_size, ", ".join(preprocessing.features))

    def _preprocessing(self, survey: Sequence[LabelledCloud]) -> features.Preprocessing:
        settings, clouds = self.settings, [scan.cloud for scan in survey]
        names = settings.features
        if names is None and settings.init and (is_hub_address(settings.init) or Path(settings.init).exists()):
            names = read_model(settings.init)[0].get("preprocessing", {}).get("features")
        if names is None:
            names = features.choose_features(clouds, self.data.sensor_frame)
        size = settings.voxel_size or settings.coarsening * (self.data.voxel_size or features.choose_voxel_size(clouds))
        return features.fit_preprocessing(clouds, size, names)

    def objectives(self) -> list[Objective]:
        return [Objective("segment", self.model, self.loss, self.settings.optimizer)]

    def batches(self, cursor: Cursor) -> Samples:
        return self.samples_of(self.data.train)

    def samples_of(self, scans: Sequence[Scan]) -> Samples:
        settings = self.settings
        recipe = settings.augment, settings.crop, self.shares, self.data.indoor, settings.patch_sizes
        sampler = Sampler(scans, self.segmenter.preprocessing, *recipe)
        return Samples(len(scans), sampler, collate, lambda index: scans[index].name)

    def loss(self, batch: Batch, cursor: Cursor) -> dict[str, Loss]:
        logits = self.model(SparseVoxels(batch.coords, batch.features)).logits
        weights = torch.tensor(np.maximum(self.shares, 1e-3) ** -self.settings.balance, dtype=torch.float32)
        # Patches are mostly of the class at their centre, so drawing them has favoured the rare classes enough.
        weights = weights.to(logits.device)[batch.labels].masked_fill(batch.patched, 1.0)
        terms = {"cross_entropy": losses.cross_entropy(logits, batch.labels, weights)}
        if self.settings.lovasz:
            terms["lovasz"] = losses.lovasz(logits, batch.labels, batch.sizes, self.settings.lovasz)
        return terms

    def evaluate(self, cursor: Cursor) -> Mapping[str, float]:
        confusion = score(self.segmenter, self.data.validation, cursor)
        self.state.setdefault("confusions", {})[cursor.step] = confusion
        return class_metrics(confusion, self.data.classes.names)

    def preview(self, cursor: Cursor) -> dict[str, np.ndarray]:
        if not self.data.validation:
            return {}
        scan = self.data.validation[0].read()
        valid, palette = scan.cloud.valid.numpy(), np.array([*self.data.classes.palette, (200, 200, 200)], np.uint8)
        labellings = self.segmenter.predict(scan.cloud).numpy(), scan.labels
        views = [plan_view(scan.cloud.xyz.numpy()[valid], palette[labels[valid]]) for labels in labellings]
        return {"prediction and truth": np.concatenate(views, axis=1)}

    def card(self) -> dict[str, Any]:
        training = {
            "name": self.data.name,
            "scans": len(self.data.train),
            "settings": self.settings.dataset,
            "fingerprints": [scan.fingerprint for scan in self.data.train if scan.fingerprint],
        }
        card = describe(self.settings.model, self.segmenter.preprocessing, self.data.classes)
        return {**card, "training_data": training}

    def report(self, cursor: Cursor) -> list[Section]:
        if not self.data.validation:
            return [Text("No validation", f"{self.data.name} has no held-out scans, so there are no scores.")]
        assert cursor.folder is not None
        scan = self.data.validation[0]
        caption = f"From {self.data.name}, and held out from training."
        confusion = self.state.get("confusions", {}).get(read_model(cursor.folder)[0]["step"])
        scores = [] if confusion is None else class_sections(confusion, self.data.classes.names)
        return [prediction_scene(self.segmenter, scan.read(), scan.name, caption), *scores]


def _survey(scans: Sequence[Scan]) -> list[LabelledCloud]:
    """Some scans from all over a dataset, to take defaults and statistics from."""
    survey: list[LabelledCloud] = []
    for index in np.random.default_rng(0).permutation(spread(len(scans), _SURVEYED_SCANS)):
        survey.append(scans[index].read())
        if sum(len(scan.cloud) for scan in survey) > _SURVEYED_POINTS:
            break
    return survey


def class_shares(scans: Sequence[LabelledCloud], classes: int) -> np.ndarray:
    """(classes,) each class's share of the labelled points."""
    counts = sum(np.bincount(scan.labels[scan.labels != IGNORED], minlength=classes) for scan in scans)
    return np.asarray(counts) / max(1, np.sum(counts))
