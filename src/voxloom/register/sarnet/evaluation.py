"""Scoring SARNet on seeded pairs from held-out scans: with predicted and with given labels, raw and refined."""

import logging
import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from voxloom.config import require
from voxloom.datasets.registration.layouts import open_pairs
from voxloom.datasets.registration.places import unseen
from voxloom.datasets.sources import nothing_held_out
from voxloom.engine.lineage import trained_on
from voxloom.geometry.rigid import pose_errors
from voxloom.io.outputs import Outputs
from voxloom.io.text.table import write_rows
from voxloom.progress import track
from voxloom.register.classical.gicp import refine
from voxloom.register.classical.surface import Extent, prepare
from voxloom.register.sarnet.losses import registration_loss
from voxloom.register.sarnet.model import Registrar, run_network
from voxloom.register.sarnet.protocol import Mode, Pair, PairMaker, ProtocolSettings

_log = logging.getLogger(__name__)

_FEWEST_PAIRS = 100
_TEST_STREAM = 2


@dataclass(frozen=True, kw_only=True)
class EvaluateSettings:
    mode: Mode | None = None
    """By default `poses`, which pairs two real scans; or `clean`, where the data has no poses."""
    protocol: ProtocolSettings = field(default_factory=ProtocolSettings)
    """By default the paper's, with the points and the voxel size that the model trained on."""
    threshold_degrees: tuple[float, ...] = (2.0,)
    threshold_metres: tuple[float, ...] = (0.5,)
    """A pair succeeds within both limits. Give lists of one length for several recalls."""
    pairs: int | None = None
    """By default one for each held-out scan, and at least 100: few scans are each moved several ways."""
    seed: int = 0
    csv: str | None = None
    """A file for each pair's errors and poses."""
    overwrite: bool = False
    """Replace that file, whatever it holds."""

    def __post_init__(self) -> None:
        degrees, metres = self.threshold_degrees, self.threshold_metres
        require(len(degrees) == len(metres) > 0, "threshold_degrees and threshold_metres must be lists of one length.")
        require(min(*degrees, *metres) > 0, "threshold_degrees and threshold_metres must be positive.")
        require((self.pairs is None or self.pairs > 0) and self.seed >= 0, "pairs and seed must be positive.")
        require(self.csv is None or self.csv.lower().endswith(".csv"), "csv must name a file that ends in .csv.")


@dataclass(frozen=True)
class Trial:
    """What the network made of one pair."""

    pose: np.ndarray
    errors: tuple[float, float]
    """In degrees and in metres."""
    loss: float
    accuracy: float
    """Of the predicted labels."""
    seconds: float


def seeded_pair(maker: PairMaker, index: int, count: int, seed: Sequence[int]) -> tuple[str, Pair]:
    """The name and the clouds of one of `count` pairs that are spread over a maker's places."""
    place = index * len(maker.places) // count
    return maker.places[place].name, maker(place, np.random.default_rng([*seed, index]))


def try_pair(model: Registrar, pair: Pair, *, given: bool) -> Trial:
    labels, start = np.stack([pair.source_labels, pair.target_labels]), time.perf_counter()
    output = run_network(model.network, pair.source, pair.target, labels if given else None)
    poses = [pose[0].cpu() for pose in output.poses]
    seconds, pose = time.perf_counter() - start, poses[-1].double().numpy()
    loss = registration_loss(poses, torch.from_numpy(pair.target_from_source), torch.from_numpy(pair.source))
    accuracy = (
        output.logits.argmax(dim=-1).cpu().numpy() == np.take_along_axis(labels, output.rows.cpu().numpy(), 1)
    ).mean()
    return Trial(pose, _errors(pose, pair), float(loss), float(accuracy), seconds)


def _errors(pose: np.ndarray, pair: Pair) -> tuple[float, float]:
    angle, distance = pose_errors(torch.from_numpy(pose), torch.from_numpy(pair.target_from_source).double())
    return math.degrees(angle), float(distance)


def summarise(
    errors: Sequence[tuple[float, float]], degrees: Sequence[float], metres: Sequence[float]
) -> dict[str, float]:
    """Recall within each two limits, and each error's mean and deviation over all pairs and over the successes."""
    table = np.array(errors)
    solved = [(table[:, 0] < angle) & (table[:, 1] <= shift) for angle, shift in zip(degrees, metres, strict=True)]
    scores = {"recall": solved[0].mean()}
    if len(solved) > 1:
        scores |= {f"recall_{d:g}deg_{m * 100:g}cm": s.mean() for d, m, s in zip(degrees, metres, solved, strict=True)}
    for prefix, rows in (("", table), ("solved_", table[solved[0]])):
        for name, column in zip(("rotation_degrees", "translation_metres"), rows.T, strict=True):
            scores |= {prefix + name: column.mean(), f"{prefix}{name}_std": column.std()} if len(column) else {}
    return {name: float(value) for name, value in scores.items()}


def evaluate(model: Registrar, card: Mapping[str, Any], data: str, settings: EvaluateSettings) -> dict[str, Any]:
    """Metrics without a prefix are those of predicted labels and no refinement."""
    with Outputs("evaluate", [Path(settings.csv)] if settings.csv else [], [data], overwrite=settings.overwrite):
        return _evaluate(model, card, data, settings)


def _evaluate(model: Registrar, card: Mapping[str, Any], data: str, settings: EvaluateSettings) -> dict[str, Any]:
    maker = _held_out(model, card, data, settings)
    same_classes = maker.data.classes == model.classes
    if not same_classes:
        _log.warning("%s has other classes than the model, so only predicted labels are scored.", data)
    count = settings.pairs or max(_FEWEST_PAIRS, len(maker.places))
    errors: dict[str, list[tuple[float, float]]] = {}
    rows, predicted = [], []
    for index in track(range(count), "Registering"):
        name, pair = seeded_pair(maker, index, count, (_TEST_STREAM, settings.seed))
        voxel = Extent(pair.target.astype(np.float64)).voxel_for(6000)
        source, target = prepare(pair.source, voxel), prepare(pair.target, voxel)
        for labels in ("predicted", "given") if same_classes else ("predicted",):
            trial = try_pair(model, pair, given=labels == "given")
            predicted += [trial] if labels == "predicted" else []
            refined = refine(source, target, trial.pose, max_distances=(6.0, 3.0, 1.5))
            for variant, pose in ((labels, trial.pose), (f"{labels}_refined", refined)):
                errors.setdefault(variant, []).append(_errors(pose, pair))
                rows.append([index, name, variant, *errors[variant][-1], *pose[:3].ravel().tolist()])
    if settings.csv:
        _write_trials(Path(settings.csv), rows, settings)
    scores = {
        variant: summarise(each, settings.threshold_degrees, settings.threshold_metres)
        for variant, each in errors.items()
    }
    metrics = {name: scores["predicted"][name] for name in ("recall", "rotation_degrees", "translation_metres")}
    metrics |= {"label_accuracy": sum(trial.accuracy for trial in predicted) / count} if same_classes else {}
    metrics |= {f"{variant}/{name}": value for variant, each in scores.items() for name, value in each.items()}
    return {
        "metrics": metrics,
        "mode": maker.modes[0],
        "pairs": count,
        "scans": min(count, len(maker.places)),
        "inference_seconds": sum(trial.seconds for trial in predicted),
    }


def _held_out(model: Registrar, card: Mapping[str, Any], data: str, settings: EvaluateSettings) -> PairMaker:
    dataset = open_pairs(data, card["training_data"]["split"])
    places = unseen(dataset.test, set(trained_on(card, "fingerprints")))
    if not places:
        raise nothing_held_out(data, "scans", "Give a dataset with a validation split (sequence 08 in SemanticKITTI).")
    if dataset.classes == model.classes:
        dataset = replace(dataset, movable=tuple(card["movable"]))
    mode = settings.mode or ("poses" if any(place.has_pair for place in places) else "clean")
    if mode == "clean" and not settings.mode:
        _log.warning(
            "%s has no two nearby held-out scans with poses, so copies of single scans are scored, which says little "
            "about real pairs. Add each sequence's poses.txt and calib.txt.",
            data,
        )
    given = settings.protocol
    protocol = replace(given, points=given.points or model.points, voxel_size=given.voxel_size or model.voxel_size)
    return PairMaker(dataset, places, (mode,), protocol)


def _write_trials(path: Path, rows: Sequence[Sequence[Any]], settings: EvaluateSettings) -> None:
    entries = [f"t{row}{column}" for row in range(3) for column in range(4)]
    header = ["pair", "scan", "variant", "rotation_degrees", "translation_metres", "solved", *entries]
    degrees, metres = settings.threshold_degrees[0], settings.threshold_metres[0]
    write_rows(path, header, ([*row[:5], int(row[3] < degrees and row[4] <= metres), *row[5:]] for row in rows))
