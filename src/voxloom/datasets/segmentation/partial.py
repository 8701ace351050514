"""The partly labelled dataset that `voxloom label merge` builds.

    partial-labels.json   the format number, the classes, the scans and the merges, in order
    scans/                an exact copy of each scan that has labels, so that the folder stands alone
    merges/               what each merge added. These files are never changed or removed

Only the manifest is ever replaced, so a merge happens in one step.
"""

import functools
import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from voxloom.datasets.fingerprints import file_fingerprint
from voxloom.datasets.labelled import IGNORED, DatasetSettings, LabelledCloud, Scan, SegmentationData
from voxloom.datasets.segmentation.own_labels import Value, find_classes
from voxloom.errors import InputError
from voxloom.io.files import PathLike, write_atomically
from voxloom.io.points import read_points
from voxloom.io.stored import Archive, needs_restoring, read_manifest

DATASET_FORMAT = 1
MANIFEST = "partial-labels.json"


@dataclass(frozen=True)
class StoredScan:
    name: str
    """Its path within the pool."""
    file: str
    """The copy's path within the dataset."""
    points: int
    content: str
    """The fingerprint of its points, which a converted or fully labelled copy shares."""


@dataclass(frozen=True)
class Merge:
    """One merge. For each scan's fingerprint, its file has `/proposed` rows, and `/rows` with their class `/ids`.

    An id of -1 withdraws a label. `/files` names the file in the round that each came from.
    """

    file: str
    round: str
    """The identity of the round that was merged."""
    name: str
    last_region: int
    labelled: dict[str, int]
    """Points labelled or corrected, for every scan that the round has a region in."""


@dataclass(frozen=True)
class PartialDataset:
    folder: Path
    pool: str
    sensor_frame: bool
    classes: dict[int, str]
    """Names by the number that annotators type."""
    scans: dict[str, StoredScan]
    """By the fingerprint of their files, in the order of their first labels."""
    merges: tuple[Merge, ...]

    def labels(self, fingerprint: str, points: int) -> np.ndarray:
        """(points,) the class number of each row of a scan, or `IGNORED`. A later merge corrects an earlier one."""
        ids = np.full(points, IGNORED)
        for _, rows, values in self.changes(fingerprint):
            ids[rows] = values
        return ids

    def changes(self, fingerprint: str) -> Iterator[tuple[Merge, np.ndarray, np.ndarray]]:
        """Each merge that changed a scan, in order, with the (K,) rows and the (K,) class numbers that it gave them."""
        for merge in self.merges:
            if merge.labelled.get(fingerprint):
                rows, ids = self._archives[merge.file].read(f"{fingerprint}/rows", f"{fingerprint}/ids")
                yield merge, rows, ids

    def files(self, merge: Merge, fingerprint: str) -> np.ndarray | None:
        """(K,) the file in the round that each of those rows came from. None where voxloom 0.1 recorded none."""
        archive, key = self._archives[merge.file], f"{fingerprint}/files"
        return archive.read(key)[0] if key in archive else None

    def used_rows(self, fingerprint: str) -> list[np.ndarray]:
        """The rows of a scan that have been proposed or labelled, in pieces."""
        keys = [f"{fingerprint}/proposed", f"{fingerprint}/rows"]
        merges = (merge for merge in self.merges if fingerprint in merge.labelled)
        return [rows for merge in merges for rows in self._archives[merge.file].read(*keys)]

    @functools.cached_property
    def _archives(self) -> dict[str, Archive]:
        return {merge.file: Archive(self.folder / merge.file) for merge in self.merges}

    def save(self) -> None:
        entries = {name: value for name, value in asdict(self).items() if name != "folder"}
        write_atomically(self.folder / MANIFEST, json.dumps({"format": DATASET_FORMAT, **entries}, indent=1) + "\n")


def is_partial(path: PathLike) -> bool:
    return (Path(path) / MANIFEST).is_file()


def read_partial(folder: Path) -> PartialDataset:
    """Every format so far has these keys. One that is added needs its old value filled in here."""
    entries = read_manifest(folder / MANIFEST, DATASET_FORMAT)
    try:
        classes = {int(number): str(name) for number, name in entries["classes"].items()}
        scans = {fingerprint: StoredScan(**scan) for fingerprint, scan in entries["scans"].items()}
        merges = tuple(Merge(**merge) for merge in entries["merges"])
        return PartialDataset(folder, entries["pool"], entries["sensor_frame"], classes, scans, merges)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise needs_restoring(folder / MANIFEST, error) from None


def open_partial(path: PathLike, settings: DatasetSettings | None = None) -> SegmentationData:
    """The scans that have labels. With the default `holdout` every fifth validates, and stays so in later rounds."""
    dataset, settings = read_partial(Path(path)), settings or DatasetSettings()
    named = replace(settings, classes=settings.classes or dict(sorted(dataset.classes.items())))
    classes, label_of = find_classes(dataset.folder, {}, False, named)
    train: list[Scan] = []
    validation: list[Scan] = []
    learnt: set[int] = set()  # A scan with a class that no earlier one trains does not validate.
    sides: dict[str, list[Scan]] = {}  # Two files of the same points must be on the same side.
    for count, (fingerprint, stored) in enumerate(dataset.scans.items(), start=1):
        if file_fingerprint(dataset.folder / stored.file) != fingerprint:
            raise InputError(
                f"{dataset.folder / stored.file} has changed since it was labelled, so its labels may not fit. "
                f"Copy {stored.name} over it, as it was in the pool."
            )
        scan = Scan(stored.name, functools.partial(_read, dataset, fingerprint, label_of), stored.content)
        present = set(np.unique(dataset.labels(fingerprint, stored.points)).tolist()) - {IGNORED}
        if not present:  # Its labels have all been withdrawn.
            continue
        due = validation if len(validation) + 1 <= count * settings.holdout + 1e-9 and present <= learnt else train
        side = sides.setdefault(stored.content, due)
        side.append(scan)
        if side is train:
            learnt |= present
    data = SegmentationData(dataset.folder.resolve().name, classes, train, validation, official_split=False)
    return replace(data, sensor_frame=True, voxel_size=0.05) if dataset.sensor_frame else data


def _read(dataset: PartialDataset, fingerprint: str, label_of: dict[Value, int]) -> LabelledCloud:
    stored = dataset.scans[fingerprint]
    cloud = read_points(dataset.folder / stored.file)
    if len(cloud) != stored.points:
        raise InputError(f"{cloud.name} had {stored.points} points when it was labelled, not {len(cloud)}. Restore it.")
    numbers, inverse = np.unique(dataset.labels(fingerprint, len(cloud)), return_inverse=True)
    return LabelledCloud(cloud, np.array([label_of.get(number, IGNORED) for number in numbers.tolist()], int)[inverse])
