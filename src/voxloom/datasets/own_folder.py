"""A folder of the user's own labelled clouds, or a single one."""

import functools
import hashlib
import logging
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from voxloom.datasets.fingerprints import cloud_fingerprint
from voxloom.datasets.labelled import IGNORED, DatasetSettings, LabelledCloud, Scan, SegmentationData
from voxloom.datasets.own_labels import Value, choose_field, find_classes, take_labels
from voxloom.datasets.sources import TRAINING_FOLDERS, VALIDATION_FOLDERS, held_out_count, is_held_out
from voxloom.errors import InputError
from voxloom.io.fields import is_asprs
from voxloom.io.files import subfolders
from voxloom.io.points import READERS, list_clouds, read_points
from voxloom.progress import track

_log = logging.getLogger(__name__)

_DEEPEST = 3


def open_own_folder(path: Path, settings: DatasetSettings) -> SegmentationData:
    """Clouds in `train/` and `val/`; or all together, of which the last ones validate; or one, cut in two."""
    train, validation = _find_files(path)
    if not train and not validation:
        raise InputError(f"{path} holds no clouds ({', '.join(READERS)}) and no known dataset layout. Check --data.")
    folder = path if path.is_dir() else path.parent
    counts, asprs, fingerprints = _survey([*train, *validation], settings)
    classes, label_of = find_classes(folder, counts, asprs, settings)

    def scan(file: Path) -> Scan:
        read = functools.partial(_read, file, settings, label_of)
        return Scan(file.relative_to(folder).as_posix(), read, fingerprints[file])

    scans, held = [scan(file) for file in train], [scan(file) for file in validation]
    if not held and settings.holdout:
        scans, held = _hold_out(list({each.fingerprint: each for each in scans}.values()), settings.holdout)
    trained_on = {each.fingerprint for each in scans}
    if copies := [each.name for each in held if each.fingerprint in trained_on]:
        _log.warning("These are copies of training files, so they are not scored: %s.", ", ".join(copies))
    held = [each for each in held if each.fingerprint not in trained_on]
    return SegmentationData(path.resolve().name, classes, scans, held, official_split=bool(validation))


def _find_files(path: Path) -> tuple[list[Path], list[Path]]:
    if not path.is_dir():
        return [path], []
    folders = subfolders(path)

    def clouds_in(chosen: Iterable[Path], depth: int = _DEEPEST) -> list[Path]:
        return [file for folder in chosen for file in _clouds_under(folder, depth)]

    train, validation = (
        clouds_in(each for each in folders if each.name.lower() in names)
        for names in (TRAINING_FOLDERS, VALIDATION_FOLDERS)
    )
    others = (each for each in folders if not is_held_out(each))
    train = train or list_clouds(path) or clouds_in(others, _DEEPEST - 1)
    return train, validation if train or validation else clouds_in(filter(is_held_out, folders))


def _clouds_under(folder: Path, depth: int) -> list[Path]:
    """A folder's own clouds or, if it has none, those of its subfolders."""
    deeper = (file for each in subfolders(folder) if depth for file in _clouds_under(each, depth - 1))
    return list_clouds(folder) or list(deeper)


def _survey(files: list[Path], settings: DatasetSettings) -> tuple[Counter[Value], bool, dict[Path, str]]:
    """How often each label occurs, whether all are ASPRS classes, and each file's fingerprint.

    A bad file is found now, not while training.
    """
    keys = {}
    counts: Counter[Value] = Counter()
    fields, asprs = set(), True
    for file in track(files, "Finding classes"):
        cloud = read_points(file, columns=settings.columns)
        field = choose_field(file, cloud, settings)
        asprs &= field is not None and is_asprs(cloud, field)
        fields.add("the last column" if field and cloud.metadata.get("headerless") else repr(field or ".label"))
        labels = take_labels(file, cloud, field)[1][cloud.valid.numpy()]
        values, numbers = np.unique(labels, return_counts=True)
        ranks = np.searchsorted(values, labels).astype("<u2")
        keys[file] = cloud_fingerprint(cloud), hashlib.sha256(ranks.data).hexdigest()[:8]
        counts.update(dict(zip(values.tolist(), numbers.tolist(), strict=True)))
    if settings.label_field is None:
        _log.info("The labels are read from %s.", " and ".join(sorted(fields)))
    # Different scans on one fixed grid can have points that look alike. Their labels tell them apart.
    alike = Counter(points for points, _ in set(keys.values()))
    return counts, asprs, {file: "-".join(key) if alike[key[0]] > 1 else key[0] for file, key in keys.items()}


def _read(file: Path, settings: DatasetSettings, label_of: Mapping[Value, int]) -> LabelledCloud:
    cloud = read_points(file, columns=settings.columns)
    cloud, raw = take_labels(file, cloud, choose_field(file, cloud, settings))
    values = np.unique(raw)
    labels = np.array([label_of.get(value, IGNORED) for value in values.tolist()], np.int64)
    return LabelledCloud(cloud, labels[np.searchsorted(values, raw)])


def _hold_out(scans: list[Scan], share: float) -> tuple[list[Scan], list[Scan]]:
    if len(scans) > 1:
        kept = len(scans) - held_out_count(len(scans), share)
        return scans[:kept], scans[kept:]
    (whole,) = scans
    cut = _choose_cut(whole.read(), share)
    if cut is None:
        return scans, []
    axis, at, held_side = cut
    sides = {
        side: Scan(
            f"{whole.name}, {'xy'[axis]} {side} {at:.10g}",
            functools.partial(_read_side, whole, axis, at, side),
            f"{whole.fingerprint}/{'xy'[axis]}{side}{at!r}",
            whole,
        )
        for side in "<>"
    }
    held = sides.pop(held_side)
    _log.info("There is one cloud, so a strip of it is held out: %s.", held.name)
    return list(sides.values()), [held]


def _choose_cut(scan: LabelledCloud, share: float) -> tuple[int, float, str] | None:
    """The axis, place and side of a strip with `share` of the labelled points.

    Of the strips along the four edges, it is the one that leaves the classes best represented on both sides.
    """
    rows = np.flatnonzero(scan.cloud.valid.numpy() & (scan.labels != IGNORED))
    rows = rows[:: len(rows) // 1_000_000 + 1]
    labels, xy = scan.labels[rows], scan.cloud.xyz.numpy()[rows, :2]
    totals, options = np.bincount(labels), {}
    for axis, side in ((0, ">"), (1, ">"), (0, "<"), (1, "<")) if len(rows) else ():
        at = float(np.quantile(xy[:, axis], 1 - share if side == ">" else share))
        held = (xy[:, axis] < at) == (side == "<")
        if held.any() and not held.all():
            shares = np.bincount(labels[held], minlength=len(totals))[totals > 0] / totals[totals > 0]
            options[axis, at, side] = np.sqrt(np.minimum(shares / share, (1 - shares) / (1 - share))).sum()
    return max(options, key=options.__getitem__, default=None)


def _read_side(whole: Scan, axis: int, at: float, side: str) -> LabelledCloud:
    """Only the valid points on one side, so that neither side sees the other even as context."""
    scan = whole.read()
    rows = scan.cloud.valid.numpy() & ((scan.cloud.xyz.numpy()[:, axis] < at) == (side == "<"))
    cloud = scan.cloud.select(rows)
    return LabelledCloud(replace(cloud, metadata={**cloud.metadata, "zero_is_missing": False}), scan.labels[rows])
