"""A folder of the user's own labelled clouds."""

import functools
import hashlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from voxloom.datasets.labelled import (
    IGNORED,
    Classes,
    DatasetSettings,
    LabelledCloud,
    Scan,
    SegmentationData,
    distinct_colors,
)
from voxloom.errors import InputError
from voxloom.geometry.cloud import PointCloud
from voxloom.io.files import list_files
from voxloom.io.lidar_bin import read_labels
from voxloom.io.points import READERS, read_points
from voxloom.progress import track

_LABEL_FIELDS = ("label", "labels", "class", "classification", "semantic", "category")
_MOST_CLASSES = 1000


def open_own_folder(path: Path, settings: DatasetSettings) -> SegmentationData:
    """Clouds in `train/` and `val/`, or all in one folder, of which the last ones validate."""
    train = list_files(path / "train", READERS)
    validation = [file for name in ("val", "valid", "validation") for file in list_files(path / name, READERS)]
    split = bool(validation)
    if not split:
        files = train or ([path] if path.is_file() else list_files(path, READERS))
        held = min(len(files) - 1, max(1, round(len(files) * settings.holdout))) if settings.holdout else 0
        train, validation = files[: len(files) - held], files[len(files) - held :]
    if not train and not validation:
        raise InputError(f"{path} holds no clouds ({', '.join(READERS)}) and no known dataset layout. Check --data.")
    names = settings.classes or {value: str(value) for value in _values_in([*train, *validation], settings)}
    first_ids = {name: value for value, name in reversed(names.items())}
    ordered = tuple(dict.fromkeys(names.values()))
    classes = Classes(ordered, tuple(first_ids[name] for name in ordered), distinct_colors(len(ordered)))
    label_of = {value: ordered.index(name) for value, name in names.items()}

    def scans(files: list[Path]) -> list[Scan]:
        return [Scan(file.name, functools.partial(_read, file, settings, label_of), _digest(file)) for file in files]

    return SegmentationData(path.resolve().name, classes, scans(train), scans(validation), official_split=split)


def _values_in(files: list[Path], settings: DatasetSettings) -> list[int]:
    values: set[int] = set()
    for file in track(files, "Finding classes"):
        values.update(np.unique(_raw_labels(file, read_points(file), settings)).tolist())
    found = sorted(value for value in values if value >= 0 and value not in settings.ignore)
    if not 0 < len(found) <= _MOST_CLASSES:
        raise InputError(
            f"The clouds in {files[0].parent} have {len(found)} distinct labels. Name the right field with "
            "--dataset.label-field, or list the classes with --dataset.classes."
        )
    return found


def _raw_labels(file: Path, cloud: PointCloud, settings: DatasetSettings) -> np.ndarray:
    sidecar = file.with_suffix(".label")
    if settings.label_field is None and sidecar.exists():
        return read_labels(sidecar, cloud)[0]
    wanted = (settings.label_field,) if settings.label_field else _LABEL_FIELDS
    fields = {name.lower().removeprefix("scalar_"): values for name, values in cloud.fields.items()} | {**cloud.fields}
    values = next((fields[name] for name in wanted if name in fields), None)
    if values is None:
        raise InputError(
            f"{file} has no field '{wanted[0]}'; its fields are {list(cloud.fields)}. "
            f"Name the one with the labels with --dataset.label-field, or put them in {sidecar.name}."
        )
    values = np.nan_to_num(values, nan=IGNORED)
    if not np.array_equal(values, np.round(values)):
        raise InputError(f"The labels of {file} are not whole numbers. Name another field with --dataset.label-field.")
    return values.astype(np.int64)


def _read(file: Path, settings: DatasetSettings, label_of: Mapping[int, int]) -> LabelledCloud:
    cloud = read_points(file)
    values, inverse = np.unique(_raw_labels(file, cloud, settings), return_inverse=True)
    return LabelledCloud(cloud, np.array([label_of.get(value, IGNORED) for value in values.tolist()], int)[inverse])


def _digest(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()[:16]
