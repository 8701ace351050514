"""Where the labels of a user's own cloud are, and what their values are called."""

import logging
import unicodedata
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from voxloom.datasets.class_list import CLASSES_FILE, read_class_list
from voxloom.datasets.labelled import IGNORED, Classes, DatasetSettings
from voxloom.errors import InputError
from voxloom.geometry.cloud import PointCloud
from voxloom.io.columns import plain_name
from voxloom.io.fields import ASPRS, ORIGINAL_CLASSES, could_be_labels, field_named, find_label_field, is_asprs
from voxloom.io.formats.lidar_bin import read_labels
from voxloom.io.outputs import receipt_for
from voxloom.io.palette import distinct_colors
from voxloom.io.points import read_points
from voxloom.io.predictions import (
    CLASSIFICATION,
    PREDICTION,
    PREDICTION_ID,
    Labels,
    edited_prediction,
    numbers,
    true_classes,
    without_predictions,
)
from voxloom.io.text.numbers import parse_numbers

_log = logging.getLogger(__name__)

_MOST_CLASSES = 1000
_MOST_GUESSED_CLASSES = 64
_SIDECARS = (".label", ".labels")
_NO_NAME = ("", "unlabelled", "unlabeled", "nan", "void", "ignore", "ignored", "undefined", "no label", "unannotated")
_BLANK = 255

Value = int | str


class NoLabelsError(InputError):
    """A cloud has no field that could hold its labels."""


class FileLabels(NamedTuple):
    cloud: PointCloud
    """Without its labels, which no model may read."""
    values: np.ndarray
    """(N,) int64 or text."""
    source: str
    """Where they are, for messages."""
    asprs: bool = False
    guessed_by: str | None = None
    """The model whose predictions a person corrected to make them; "" if it is not known."""


def read_file_labels(file: Path, settings: DatasetSettings, part: PointCloud | None = None) -> FileLabels:
    """A file, or a `part` of it, and the labels that its user sees. A prediction is one only once it is reviewed."""
    cloud = read_points(file, columns=settings.columns) if part is None else part
    if (found := _labels_beside_predictions(file, cloud, settings)) is not None:
        return found
    field = _choose_field(file, cloud, settings)
    source = "the last column" if field and cloud.metadata.get("headerless") else repr(field or ".label")
    return FileLabels(*_take_labels(file, cloud, field), source, field is not None and is_asprs(cloud, field))


def _labels_beside_predictions(file: Path, cloud: PointCloud, settings: DatasetSettings) -> FileLabels | None:
    """None if `segment` did not write the file, or if its labels are in a field that predictions do not touch."""
    named = plain_name(settings.label_field or "")
    asked = named in map(plain_name, (PREDICTION, PREDICTION_ID))
    if named and not asked and named != CLASSIFICATION:
        return None
    classes = None if asked else true_classes(cloud, checked=settings.checked)
    edited = None if named == CLASSIFICATION else edited_prediction(cloud, checked=settings.checked or asked)
    bare = without_predictions(cloud)
    other = None if named else find_label_field(bare)
    found, field = (edited, PREDICTION) if edited and not (classes and classes.reviewed) else (classes, CLASSIFICATION)
    if asked and found and (values := numbers(cloud, settings.label_field or "")) is not None:
        found = Labels(values, reviewed=True)
    if (
        found is None
        and (
            field_named(cloud, ORIGINAL_CLASSES)
            or ("provenance" in cloud.metadata and numbers(cloud, PREDICTION) is None)
        )
        and not named
        and plain_name(other or "") == CLASSIFICATION
    ):
        example = field_named(cloud, ORIGINAL_CLASSES) or CLASSIFICATION
        raise InputError(
            f"{file} has been through `voxloom segment` and has lost its field `{PREDICTION}`, so its classes may be "
            f"a model's or yours. Name the true ones, as in --dataset.label-field {example}."
        )
    if (
        found is None
        and other is None
        and not named
        and not sidecar_of(file)
        and numbers(cloud, PREDICTION) is not None
    ):
        found = Labels(np.full(len(cloud), IGNORED), reviewed=False)
    if found is None or (
        not found.reviewed and not named and (sidecar_of(file) or plain_name(other or field) != field)
    ):
        return None
    model = cloud.metadata["provenance"].model if "provenance" in cloud.metadata else ""
    labelled = (other, field_named(bare, CLASSIFICATION))
    bare = replace(bare, fields={name: values for name, values in bare.fields.items() if name not in labelled})
    asprs = is_asprs(cloud, field)
    return FileLabels(bare, found.values, repr(field), asprs, model if found.reviewed else None)


def refuse_predictions(label_file: Path) -> None:
    """A `.label` file has no header to say where it came from, so only its receipt can."""
    if (receipt := receipt_for(label_file)) and receipt.command == "segment":
        raise InputError(f"{label_file} holds predictions from `voxloom segment`, not true labels. Move it away.")


def _choose_field(file: Path, cloud: PointCloud, settings: DatasetSettings) -> str | None:
    """The field that holds a cloud's labels; None where a file beside it does."""
    if settings.label_field is None and sidecar_of(file):
        return None
    field = field_named(cloud, settings.label_field) if settings.label_field else find_label_field(cloud)
    if field is None and settings.label_field is None and cloud.metadata.get("headerless") and cloud.fields:
        last, values = list(cloud.fields.items())[-1]
        if last != "nz" and could_be_labels(values) and len(np.unique(values)) <= _MOST_GUESSED_CLASSES:
            return last
    if field is None:
        raise NoLabelsError(
            f"{file} has no field '{settings.label_field or 'label'}'; its fields are {list(cloud.fields)}. "
            f"Name the one with the labels with --dataset.label-field, or put them in {file.stem}.label."
        )
    if not could_be_labels(cloud.fields[field]):
        raise InputError(f"The labels of {file} are not whole numbers. Name another field with --dataset.label-field.")
    return field


def sidecar_of(file: Path) -> Path | None:
    return next((each for each in map(file.with_suffix, _SIDECARS) if each.exists()), None)


def _take_labels(file: Path, cloud: PointCloud, field: str | None) -> tuple[PointCloud, np.ndarray]:
    """The cloud without its labels, which no model may read, and their (N,) values: int64 or text."""
    sidecar = None if field else sidecar_of(file)
    if sidecar is None:
        values = cloud.fields[field or ""]
        cloud = replace(cloud, fields={name: each for name, each in cloud.fields.items() if name != field})
    elif sidecar.suffix == ".label":
        refuse_predictions(sidecar)
        values = read_labels(sidecar, cloud)[0]
    else:
        values = parse_numbers(sidecar, sidecar.read_bytes(), 1)
        if len(values) != len(cloud) or not could_be_labels(values):
            raise InputError(f"{sidecar} has {len(values)} numbers. Give a whole one for each of {len(cloud)} points.")
    if values.dtype.kind in "US":
        words, inverse = np.unique(values.astype(str), return_inverse=True)
        return cloud, np.array([_plain_word(word) for word in words.tolist()], str)[inverse]
    return cloud, np.nan_to_num(values, nan=IGNORED).astype(np.int64)


def _plain_word(word: str) -> str:
    """One spelling for a class that was typed as `Tree`, `tree.` and `TREE`."""
    return " ".join(unicodedata.normalize("NFKC", word).lower().split()).rstrip(".")


def find_classes(
    folder: Path, counts: Mapping[Value, int], asprs: bool, settings: DatasetSettings
) -> tuple[Classes, dict[Value, int]]:
    """The classes, and the label of each value, from the settings or from the `counts` of the values that occur."""
    names = settings.classes or _names_of(folder, counts, asprs, settings)
    if not 0 < len(names) <= _MOST_CLASSES:
        raise InputError(
            f"The clouds in {folder} have {len(names)} distinct labels. Name the right field with "
            "--dataset.label-field, or list the classes with --dataset.classes."
        )
    ordered = tuple(dict.fromkeys(names.values()))
    first_ids = {name: value for value, name in reversed(names.items())}
    ids = tuple(first_ids[name] for name in ordered)
    colors = zip(ids, distinct_colors(len(ids)), strict=True)
    palette = tuple(ASPRS[number][1] if asprs and number in ASPRS else color for number, color in colors)
    label_of: dict[Value, int] = {value: ordered.index(name) for value, name in names.items()}
    classes = Classes(ordered, ids, palette, asprs and all(0 <= number < 256 for number in ids))
    return classes, label_of | {_plain_word(name): label for label, name in enumerate(ordered)}


def _names_of(folder: Path, counts: Mapping[Value, int], asprs: bool, settings: DatasetSettings) -> dict[int, str]:
    words = sorted(value for value in counts if isinstance(value, str))
    if words and len(words) < len(counts):
        raise InputError(f"Some clouds in {folder} have names as labels, and some numbers. Use one kind in all.")
    if words:
        return dict(enumerate(word for word in words if word not in _NO_NAME))
    listing = folder / CLASSES_FILE
    listed = {each.number: each.name for each in read_class_list(listing, first=0)} if listing.is_file() else {}
    found = sorted(int(value) for value in counts if int(value) >= 0)
    ignored = set(settings.ignore) | {number for number, name in listed.items() if _plain_word(name) in _NO_NAME}
    named = _plain_word(listed.get(_BLANK, "")) not in _NO_NAME
    if settings.ignore == (_BLANK,) and (named or (not listed and (found == [0, _BLANK] or _BLANK - 1 in found))):
        ignored.remove(_BLANK)
    found = [number for number in found if number not in ignored]
    if asprs and not listed:
        listed = {number: name for number, (name, _) in ASPRS.items()}
        if 0 in found and len(found) != 2:
            _log.info("Class 0 of a LAS file means never classified, so its %d points count as unlabelled.", counts[0])
            found.remove(0)
    return {number: listed.get(number, str(number)) for number in found}
