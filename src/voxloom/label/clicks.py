"""`label simulate --clicks`: a session that a labelled dataset answers, and a network trained on the answers."""

import functools
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np
import torch

from voxloom.config import require
from voxloom.datasets.labelled import IGNORED, LabelledCloud, Scan, SegmentationData
from voxloom.datasets.segmentation.poses import nearby_scans
from voxloom.engine.cursor import Cursor
from voxloom.engine.settings import Best
from voxloom.engine.task import Samples
from voxloom.errors import InputError
from voxloom.geometry.arrays import spread
from voxloom.label.acquisition.learner import WORKING_POINTS, Learner, RegionPool
from voxloom.progress import track
from voxloom.segment.regions.classifier import Descriptors, Scaling
from voxloom.segment.regions.description import SIZED_CLOUDS, find_regions, fit_voxel_size
from voxloom.segment.regions.propagation import Examples
from voxloom.segment.training.task import SegmentSettings, SegmentTask

_log = logging.getLogger(__name__)

CLICK_STRATEGIES = ("session", "random-regions", "random-points", "supervised")
_STEPS = 500


@dataclass(frozen=True, kw_only=True)
class ClickSettings(SegmentSettings):
    clicks: int = 100
    """The questions. One about points that have no true class is skipped, and counts too."""
    strategy: Literal["session", "random-regions", "random-points", "supervised"] = "session"
    """`supervised` has every label, whatever the clicks."""
    best: Best = field(default=Best())
    """The latest weights, since picking the best on the scans that are reported would flatter the score."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.clicks >= 1, f"clicks must be at least 1, not {self.clicks}.")


def for_clicks(settings: SegmentSettings, preset: SegmentSettings) -> ClickSettings:
    """Training settings as those of a simulated session. What was left as in the preset suits many short runs."""
    values = dict(vars(settings))
    values["best"] = Best() if settings.best == preset.best else settings.best
    if (settings.steps, settings.epochs) == (preset.steps, preset.epochs):
        values.update(steps=_STEPS, epochs=0.0)
    if settings.every == preset.every:
        values["every"] = replace(settings.every, validate=0, preview=0)
    return ClickSettings(**values)


class Click(NamedTuple):
    scan: int
    rows: np.ndarray
    label: int
    """The commonest true class of those rows, or `IGNORED`."""


class _Pool:
    """As many training scans as a session would take, in regions. Their labels are seen only through `click`."""

    def __init__(self, data: SegmentationData, rng: np.random.Generator) -> None:
        scans, self._classes = data.train, len(data.classes)
        size = fit_voxel_size(scans[index].read().cloud for index in spread(len(scans), SIZED_CLOUDS))
        described, points, count = list[Descriptors](), list[tuple[np.ndarray, ...]](), 0
        self.scans: list[int] = []
        for index in track(rng.permutation(len(scans)).tolist(), "Describing regions"):
            scan = scans[index]
            if len(rows := np.flatnonzero((labelled := scan.read()).cloud.valid)):
                regions = find_regions(labelled.cloud, size, data.sensor_frame)
                described.append(regions.descriptors(size, scan.pose and scan.pose(), str(index)))
                points.append((rows.astype(np.int32), regions.ids + count, labelled.labels[rows].astype(np.int16)))
                count += len(regions)
                self.scans.append(index)
            if sum(len(each[0]) for each in points) >= WORKING_POINTS:
                break
        self._rows, ids, self._truth = map(np.concatenate, zip(*points, strict=True))
        self._ends = np.cumsum([len(each[0]) for each in points])
        joined, sizes = Descriptors.join(described), np.bincount(ids)
        self.regions = RegionPool(Scaling.fit(joined.features)(joined), sizes)
        self._by_region, self._starts = np.argsort(ids, kind="stable"), np.r_[0, sizes.cumsum()]

    def members(self, region: int) -> np.ndarray:
        return self._by_region[self._starts[region] : self._starts[region + 1]]

    def click(self, points: np.ndarray) -> Click:
        truth, scan = self._truth[points], self.scans[np.searchsorted(self._ends, points[0], "right")]
        votes = np.bincount(truth[truth != IGNORED])
        return Click(scan, self._rows[points], int(votes.argmax()) if len(votes) else IGNORED)

    def ask(self, strategy: str, count: int, rng: np.random.Generator) -> Iterator[Click]:
        """More clicks begin with the same ones as fewer."""
        if strategy == "random-points":
            yield from map(self.click, rng.permutation(len(self._rows))[:count, None])
        elif strategy == "random-regions":
            yield from (self.click(self.members(each)) for each in rng.permutation(len(self.regions.sizes))[:count])
        else:
            yield from self._session(count, rng)

    def _session(self, count: int, rng: np.random.Generator) -> Iterator[Click]:
        free, asked, labels = np.ones(len(self.regions.sizes), bool), np.zeros(0, np.int64), np.zeros(0, np.int64)
        for _ in track(range(min(count, len(free))), "Answering"):
            known = labels != IGNORED
            examples = Examples(asked[known], np.eye(self._classes)[labels[known]], np.ones(known.sum()))
            region = Learner(self.regions, examples, asked[~known]).choose(np.flatnonzero(free), rng)
            click, free[region] = self.click(self.members(region)), False
            asked, labels = np.append(asked, region), np.append(labels, click.label)
            yield click


class ClickTask(SegmentTask):
    """`state` has the `scans`, `rows` and `labels` of the clicked points. No other label reaches training."""

    defaults = ClickSettings()
    settings: ClickSettings

    def __init__(self, settings: ClickSettings) -> None:
        super().__init__(settings)
        if not self.data.validation:
            raise InputError(f"{settings.data} has no scans to score on. Add some, as in a folder `val`.")
        self.data = replace(self.data, partial=settings.strategy != "supervised")

    def advance(self, cursor: Cursor) -> None:
        self.state.update(strategy=self.settings.strategy, clicks=self.settings.clicks)
        if self.data.partial:
            with cursor.phase("selecting"):
                self.state.update(cursor.on_first(lambda: self._click(cursor)))

    def _click(self, cursor: Cursor) -> dict[str, Any]:
        pool = _Pool(self.data, cursor.rng(0))
        clicks = list(pool.ask(self.settings.strategy, self.settings.clicks, cursor.rng(1)))
        if not (answers := [click for click in clicks if click.label != IGNORED]):
            raise InputError(f"None of the {len(clicks)} clicks in {self.settings.data} has a class. Raise --clicks.")
        scans, rows, labels = zip(*answers, strict=True)
        sizes = list(map(len, rows))
        _log.info("%d of %d clicks gave a class, to %d points.", len(answers), len(clicks), sum(sizes))
        columns = {"scans": np.repeat(scans, sizes), "rows": np.concatenate(rows), "labels": np.repeat(labels, sizes)}
        near = self._near(sorted(set(scans)), pool.scans) if self.settings.pseudo_labels else []
        return {name: torch.from_numpy(values) for name, values in columns.items()} | {"near": near}

    def _near(self, clicked: Sequence[int], others: Sequence[int]) -> list[int]:
        """The scans that a session would add to its dataset, for labels to be carried to."""
        poses = {index: pose for index in others if (find := self.data.train[index].pose) and (pose := find())}
        return sorted({other for index in clicked if index in poses for other in nearby_scans(poses[index], poses)})

    def batches(self, cursor: Cursor) -> Samples:
        if not self.data.partial:
            return super().batches(cursor)
        scans, rows, labels = (self.state[name].numpy() for name in ("scans", "rows", "labels"))
        self.shares = np.bincount(labels, minlength=len(self.data.classes)) / len(labels)
        shown = []
        for index in sorted({*scans.tolist(), *self.state["near"]}):
            scan, own = self.data.train[index], scans == index
            shown.append(replace(scan, read=functools.partial(_with_only, scan, rows[own], labels[own])))
        return self.samples_of(shown)

    def card(self) -> dict[str, Any]:
        card = super().card()
        labelling = {"strategy": self.settings.strategy, "clicks": self.settings.clicks} if self.data.partial else {}
        return {**card, "training_data": {**card["training_data"], **labelling}}


def _with_only(scan: Scan, rows: np.ndarray, given: np.ndarray) -> LabelledCloud:
    cloud = scan.read().cloud
    labels = np.full(len(cloud), IGNORED)
    labels[rows] = given
    return LabelledCloud(cloud, labels)
