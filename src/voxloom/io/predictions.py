"""Telling a model's predictions from a person's labels, in a cloud that `segment` wrote and somebody may have edited.

`prediction` and `prediction_id` are the model's. Where `classification` is filled in from them too, a point at which it
differs has been corrected, or has kept its producer's class.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from voxloom.errors import InputError
from voxloom.geometry.cloud import PointCloud
from voxloom.io.columns import blocks
from voxloom.io.fields import ORIGINAL_CLASSES, could_be_labels, field_named, is_asprs

PREDICTION, PREDICTION_ID, CLASSIFICATION, CORRECTED = "prediction", "prediction_id", "classification", "corrected"
UNCLASSIFIED = 1
"""ASPRS classes up to this one say nothing about a point."""
NOISE = (7, 18)


class Provenance(NamedTuple):
    """What a file's header keeps about its predictions."""

    model: str
    """The checksum of the model's weights."""
    points: int
    sums: tuple[int, int]
    """Of `prediction` and of the class ids, whatever the order of the rows. They change if those are edited."""
    ids: tuple[int, ...]
    """The number of each class, if it is not its index."""


class Labels(NamedTuple):
    values: np.ndarray
    """(N,) class numbers, and -1 where there is only a prediction."""
    reviewed: bool
    """Whether a person has corrected predictions, so that those which they left count as labels too."""


def provenance_of(model: str, labels: np.ndarray, numbered: np.ndarray, ids: tuple[int, ...]) -> Provenance:
    """For (N,) predicted class indices, and the (N,) numbers that stand for them."""
    return Provenance(model, len(labels), (_sum(labels), _sum(numbered)), () if ids == tuple(range(len(ids))) else ids)


def numbers(cloud: PointCloud, name: str) -> np.ndarray | None:
    """(N,) int64: a field of whole numbers, however an editor has spelled and typed it."""
    values = cloud.fields.get(field_named(cloud, name) or "")
    if values is None or values.dtype.kind not in "biuf" or not could_be_labels(values):
        return None
    return np.nan_to_num(values, nan=-1).astype(np.int64)


def predicted_classes(cloud: PointCloud) -> np.ndarray | None:
    """(N,) what `segment` put into `classification`; None if it did not fill that in."""
    predicted, shown = numbers(cloud, PREDICTION_ID), numbers(cloud, CLASSIFICATION)
    predicted = numbers(cloud, PREDICTION) if predicted is None else predicted
    if predicted is None or shown is None:
        return None
    if field_named(cloud, ORIGINAL_CLASSES):
        return predicted
    # voxloom 0.1 left no original beside the classes of a cloud that had none.
    filled_in = "provenance" not in cloud.metadata and is_asprs(cloud, CLASSIFICATION)
    return predicted if filled_in and (shown == predicted)[predicted >= 0].all() else None


def corrections(cloud: PointCloud) -> tuple[np.ndarray, np.ndarray]:
    """(N,) bool twice: the classes that a person has set since the last `segment`, and those set before it."""
    predicted, shown = predicted_classes(cloud), numbers(cloud, CLASSIFICATION)
    flags, original = numbers(cloud, CORRECTED), _original(cloud)
    if predicted is None or shown is None:
        return np.zeros(len(cloud), bool), np.zeros(len(cloud), bool)
    earlier = np.zeros(len(cloud), bool) if flags is None else flags > 0
    as_produced = (shown == original) & (original > UNCLASSIFIED)
    return (predicted >= 0) & (shown != predicted) & ~as_produced & ~earlier, earlier


def true_classes(cloud: PointCloud, *, checked: bool = False) -> Labels | None:
    """The labels in a `classification` that `segment` filled in; None if it did not."""
    predicted, shown = predicted_classes(cloud), numbers(cloud, CLASSIFICATION)
    if predicted is None or shown is None:
        return None
    (recent, earlier), original = corrections(cloud), _original(cloud)
    if checked or recent.any():
        return Labels(shown, reviewed=True)
    if not (np.isin(original, (0, UNCLASSIFIED, *NOISE), invert=True)).any():  # Its producer classified nothing.
        original = np.where(original > UNCLASSIFIED, original, -1)
    return Labels(np.where(earlier, shown, original), reviewed=bool(earlier.any()))


def edited_prediction(cloud: PointCloud, *, checked: bool = False) -> Labels | None:
    """The labels in `prediction` or `prediction_id`, if a person has corrected either."""
    indices, ids = numbers(cloud, PREDICTION), numbers(cloud, PREDICTION_ID)
    record: Provenance | None = cloud.metadata.get("provenance")
    if indices is None:
        return None
    known = record is not None and record.points == len(cloud)
    if record and known and _sum(indices) != record.sums[0]:
        table = np.array([*record.ids, -1])
        listed = (indices >= 0) & (indices < len(record.ids))
        return Labels(np.where(listed, table[indices.clip(-1, len(record.ids))], indices), reviewed=True)
    if checked or (record and known and ids is not None and _sum(ids) != record.sums[1]):
        return Labels(indices if ids is None else ids, reviewed=True)
    if record and not known and ids is not None and record.ids:
        implied = np.array([*record.ids, -1])[indices.clip(-1, len(record.ids))]
        if differing := np.count_nonzero(np.isin(ids, record.ids) & (ids != implied)):
            raise InputError(
                f"{cloud.name} has {differing:,} points at which `{PREDICTION}` and `{PREDICTION_ID}` differ, and has "
                "lost or gained rows, so which of them was corrected is not known. Rename that one to `label`."
            )
    return None


def without_predictions(cloud: PointCloud) -> PointCloud:
    """The cloud without the fields that `segment` adds."""
    added = {field_named(cloud, name) for name in (PREDICTION, PREDICTION_ID, ORIGINAL_CLASSES, CORRECTED)}
    return replace(cloud, fields={name: values for name, values in cloud.fields.items() if name not in added})


def _original(cloud: PointCloud) -> np.ndarray:
    original = numbers(cloud, ORIGINAL_CLASSES)
    return np.zeros(len(cloud), np.int64) if original is None else original


def _sum(labels: np.ndarray) -> int:
    parts = (labels[rows].astype(np.int64) + 2 for rows in blocks(len(labels)))
    return sum(int((values * values * 40503 + values * 2654435761).sum()) for values in parts) % 2**32
