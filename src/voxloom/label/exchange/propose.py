"""`label propose`: choosing regions of a pool, and writing them out for an annotator."""

import hashlib
import itertools
import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from voxloom.config import require, to_plain, update
from voxloom.datasets.class_list import CLASSES_FILE
from voxloom.datasets.labelled import IGNORED
from voxloom.datasets.segmentation.partial import is_partial
from voxloom.datasets.segmentation.scan_parts import ScanPart, parts_of
from voxloom.engine.cursor import Cursor
from voxloom.errors import InputError, NoResultError
from voxloom.geometry.cloud import PointCloud
from voxloom.io.files import atomic_path
from voxloom.io.folders import atomic_folder, is_vacant
from voxloom.io.points import write_points
from voxloom.io.survey.blocks import MOST_POINTS
from voxloom.label.acquisition.scores import AcquisitionScorer
from voxloom.label.acquisition.selection import WHOLE, Units, check_budget, select
from voxloom.label.acquisition.strategies import SelectionSettings, Strategy, check_dropout, parse_strategy
from voxloom.label.acquisition.supervoxels import RegionSettings, fit_regions, spread_out
from voxloom.label.exchange.classes import adopt, combine, write_classes
from voxloom.label.exchange.exported_regions import (
    ExportedRegion,
    editable,
    in_parts,
    instructions,
    scan_scene,
    with_context,
)
from voxloom.label.exchange.history import History, find_history, note_place, taking_turns
from voxloom.label.exchange.locations import remember_pool, shareable_path
from voxloom.label.exchange.pool import ScanPool, open_pool
from voxloom.label.exchange.rounds import POINTS_FILE, ROUND_FILE, Proposed, Round, is_round, region_name
from voxloom.progress import track
from voxloom.report.page import write_page
from voxloom.report.sections import Section, Table, Text
from voxloom.segment.prediction.segmenter import Segmenter

_log = logging.getLogger(__name__)

_SHOWN_SCANS = 6
_CONTEXT_SEEDS = 1.5
"""How far around a region the annotator sees, in region widths."""


@dataclass(frozen=True, kw_only=True)
class ProposeSettings:
    budget: float = 0.01
    """The most that this round asks for, as a share of the pool's points."""
    strategy: str | None = None
    """By default `redal` with a model, and `diversity` without."""
    seed: int = 0
    format: Literal["ply", "las", "laz"] | None = None
    """That of the files to edit. By default LAS for scans in LAS or LAZ, and otherwise PLY."""
    regions: RegionSettings = field(default_factory=RegionSettings)
    selection: SelectionSettings = field(default_factory=SelectionSettings)

    def __post_init__(self) -> None:
        check_budget("budget", self.budget)
        require(self.seed >= 0, "seed cannot be negative.")


class _Part(NamedTuple):
    """A scan, or a block of one that is too large to hold."""

    fingerprint: str
    source: ScanPart
    first: bool
    """Whether it is its scan's fullest, on which the unit and the kind are judged."""

    def conformed(self, cloud: PointCloud, model: Segmenter | None) -> PointCloud:
        return cloud if model is None else model.conform(cloud, strict=self.first)


def propose(
    source: Path,
    out: Path,
    settings: ProposeSettings,
    *,
    model: Segmenter | None = None,
    classes: Mapping[int, str] | None = None,
    after: Sequence[Path] = (),
    afresh: bool = False,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Write a round's folder, whole or not at all.

    Args:
        source: The pool, or a dataset that was labelled from it.
        out: The folder to make.
        settings: What to choose.
        model: It scores the pool and gives the guesses.
        classes: Names by number, besides those of the model and of earlier rounds.
        after: Earlier rounds or datasets, besides those that are found unasked.
        afresh: Look for no others.
        overwrite: If `out` is a round, make way by renaming it. It may hold labels, so it is never deleted.
    """
    if not (overwrite and is_round(out)):
        _check_vacant(out)
    strategy = _strategy(settings.strategy, model)
    pool = open_pool(source)
    with taking_turns(pool.path, out):
        if overwrite and is_round(out):
            names = (out.resolve().with_name(f"{out.resolve().name}-replaced-{n}") for n in itertools.count(1))
            _log.info("The round that was in %s is now in %s.", out, out.rename(next(filter(is_vacant, names))))
        _check_vacant(out)
        history = find_history(pool, out, [*after, *([source] if is_partial(source) else [])], search=not afresh)
        return _propose(pool, out, history, strategy, settings, model, classes or {})


def _check_vacant(out: Path) -> None:
    if not is_vacant(out):
        raise InputError(f"{out} exists already, and may hold somebody's labels. Choose a new folder for --out.")


def _propose(
    pool: ScanPool,
    out: Path,
    history: History,
    strategy: Strategy,
    settings: ProposeSettings,
    model: Segmenter | None,
    classes: Mapping[int, str],
) -> dict[str, Any]:
    if places := [str(source.folder) for source in history.sources]:
        _log.info("Leaving out what was proposed before, in %s.", ", ".join(places))
    sizes = settings.regions
    if history.rounds and sizes == RegionSettings():
        sizes = update(sizes, history.rounds[-1].sizes)
    parts = [
        _Part(fingerprint, part, not index)
        for fingerprint, path in track(pool.scans.items(), "Indexing")
        for index, part in enumerate(parts_of(path, MOST_POINTS))
    ]
    sizes = fit_regions(sizes, (part.source.read().cloud for part in spread_out(parts)))
    scorer = AcquisitionScorer(strategy, sizes, settings.selection, pool.sweeps, model)
    units, chosen, total = _choose(pool, parts, history, scorer, settings)
    known = combine(history.classes, classes, "--classes", rename=True)
    known, numbers = (known, []) if model is None else adopt(known, model.classes)
    share = float(units.cost[chosen].sum() / total)
    with atomic_folder(out, last=ROUND_FILE) as folder:
        writer = _Writer(folder, pool, history, scorer, settings, known, numbers)
        scans, regions = units.scan[chosen], units.region[chosen]
        for scan in track(dict.fromkeys(scans.tolist()), "Writing regions"):
            writer.add_part(parts[scan], regions[scans == scan])
        writer.finish(out, share)
    note_place(pool.path, out)
    remember_pool(pool.path, [region.scan for region in writer.regions])
    counts = {"regions": len(writer.regions), "points": int(units.cost[chosen].sum()), "share": share}
    return {"round": out, "strategy": str(strategy), **counts, "report": out / "report.html"}


def _strategy(name: str | None, model: Segmenter | None) -> Strategy:
    strategy = parse_strategy(name or ("diversity" if model is None else "redal"))
    if model is not None:
        check_dropout(strategy, model.network.dropout.p)
    elif strategy.needs_model:
        _log.warning("%s needs --model, so this round is chosen by geometric diversity.", strategy)
        return replace(strategy, method="diversity")
    return strategy


def _choose(
    pool: ScanPool, parts: Sequence[_Part], history: History, scorer: AcquisitionScorer, settings: ProposeSettings
) -> tuple[Units, np.ndarray, int]:
    """The pool's units, the rows of the chosen ones, and the pool's valid points."""
    cursor = Cursor(seed=settings.seed)

    def score(index: int) -> tuple[Units, int]:
        cloud, rows, own = parts[index].source.read()
        taken = np.isin(rows, history.used(parts[index].fingerprint)) | ~own
        return scorer.units(index, parts[index].conformed(cloud, scorer.model), taken[cloud.valid]), int(own.sum())

    scored, counts = zip(*cursor.map(score, len(parts), "Scoring"), strict=True)
    units, total, unit = Units.join(scored), sum(counts), scorer.strategy.unit
    if not len(units.cost):
        raise NoResultError(
            f"No region of {scorer.regions.min_points} points can be formed from the {total} points of {pool.path}. "
            "Raise --regions.voxel-size, or propose whole scans with --strategy random-scans."
        )
    if not units.cost.any():
        raise NoResultError(
            f"All the {unit} of {pool.path} have been proposed. Add scans, or start over with --afresh."
        )
    budget = math.floor(settings.budget * total)
    chosen = select(scorer.strategy.method, units, budget, settings.selection, pool.sweeps, cursor.rng())
    if not len(chosen):
        smallest = int(units.cost[units.cost > 0].min())
        raise NoResultError(
            f"The budget is {budget} points, and the smallest of the remaining {unit} of {pool.path} has {smallest}. "
            f"Raise --budget above {smallest / total:.2g}."
        )
    return units, chosen, total


@dataclass
class _Writer:
    """Fills a round's folder, with one scan, or one block of it, in memory at a time."""

    folder: Path
    pool: ScanPool
    history: History
    scorer: AcquisitionScorer
    settings: ProposeSettings
    classes: dict[int, str]
    numbers: list[int]
    """The number of each of the model's classes."""
    regions: list[Proposed] = field(default_factory=list)
    arrays: dict[str, Any] = field(default_factory=dict)
    table: list[tuple[Any, ...]] = field(default_factory=list)
    scenes: list[Section] = field(default_factory=list)

    def add_part(self, part: _Part, units: np.ndarray) -> None:
        fingerprint, path, model = part.fingerprint, part.source.path, self.scorer.model
        name, (cloud, in_file, own) = self.pool.name(fingerprint), part.source.read()
        used, valid = np.isin(in_file, self.history.used(fingerprint)), np.flatnonzero(cloud.valid)
        conformed, guess = part.conformed(cloud, model), None
        ids, margin = self.scorer.ids(conformed), _CONTEXT_SEEDS * (self.scorer.regions.seed_spacing or 0)
        if model is not None:
            guess = np.array([*self.numbers, IGNORED], np.int32)[model.predict_as_given(conformed)]
        suffix = "." + (self.settings.format or ("las" if path.suffix.lower() in (".las", ".laz") else "ply"))
        exported = []
        for unit in units:
            for piece in in_parts(cloud, valid[((ids == unit) | (unit == WHOLE)) & (own & ~used)[valid]]):
                number = self.history.last_region + len(self.regions) + 1
                rows = with_context(cloud, piece, margin)
                made = ExportedRegion(number, rows, len(piece), np.zeros(0, np.int32) if guess is None else guess[rows])
                file = f"{region_name(number)}{suffix}"
                write_points(self.folder / "regions" / file, editable(cloud, made, self.classes, suffix))
                self.regions.append(Proposed(number, fingerprint, len(piece)))
                self.arrays |= {f"{number}/rows": in_file[rows], f"{number}/guess": made.guess}
                mostly = [] if guess is None else [self.classes[int(np.bincount(guess[piece]).argmax())]]
                self.table.append((file, name, len(piece), *mostly))
                exported.append(made)
        if len(self.scenes) < _SHOWN_SCANS:
            self.scenes.append(scan_scene(name, cloud, used, exported, self.classes))

    def finish(self, out: Path, share: float) -> None:
        with atomic_path(self.folder / POINTS_FILE) as temporary, temporary.open("wb") as file:
            np.savez_compressed(file, **self.arrays)
        digest = hashlib.sha256(repr(self.regions).encode())
        for values in self.arrays.values():
            digest.update(values.tobytes())
        scans = {region.scan: self.pool.name(region.scan) for region in self.regions}
        Round(
            folder=self.folder,
            identity=digest.hexdigest()[:16],
            pool=self.pool.path.name,
            pool_from_here=shareable_path(self.pool.path, out),
            sensor_frame=self.pool.sweeps,
            strategy=str(self.scorer.strategy),
            sizes=to_plain(self.scorer.regions),
            scans=scans,
            regions=tuple(self.regions),
            classes=self.classes,
        ).save()
        write_classes(self.folder / CLASSES_FILE, self.classes)
        story = (
            f"{len(self.regions)} regions from {len(scans)} of the {len(self.pool.scans)} scans in "
            f"{self.pool.path.name}, chosen by {self.scorer.strategy}. They hold {share:.2%} of the pool's points."
        )
        story += f" The views show the first {_SHOWN_SCANS} of those scans." if len(scans) > _SHOWN_SCANS else ""
        sections = [
            Text("This round", story),
            self.scenes[0],
            *instructions(self.classes, self.scorer.model is not None),
            Table("Regions", ("File", "Scan", "Points", "Commonest guess")[: len(self.table[0])], self.table),
            *self.scenes[1:],
        ]
        write_page(self.folder / "report.html", f"Regions to label, in {out.resolve().name}/", sections)
