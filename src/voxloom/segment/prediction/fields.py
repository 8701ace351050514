"""Putting predictions into a cloud's fields, without losing a class that a producer or a person gave."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from voxloom.datasets.labelled import IGNORED, Classes
from voxloom.geometry.cloud import PointCloud
from voxloom.geometry.metadata import Metadata
from voxloom.io import predictions
from voxloom.io.fields import ASPRS, ORIGINAL_CLASSES, field_named
from voxloom.io.predictions import CLASSIFICATION, CORRECTED, PREDICTION, PREDICTION_ID, UNCLASSIFIED, numbers
from voxloom.segment.prediction.segmenter import Segmenter

CONFIDENCE = "confidence"


def with_prediction(
    cloud: PointCloud,
    labels: np.ndarray,
    model: Segmenter,
    *,
    for_las: bool = False,
    ids: np.ndarray | None = None,
    kept_classes: Sequence[int] | None = None,
) -> PointCloud:
    """The cloud with the labels as `prediction`, their ids where those differ, and a legend.

    Args:
        cloud: As it was read.
        labels: (N,) class indices, or -1.
        model: What gave them.
        for_las: Whether a model of ASPRS classes fills in `classification` too.
        ids: (N,) class numbers, where they are finer than the labels.
        kept_classes: The producer's classes that stay. By default, those that the model does not have.
    """
    classes = model.classes
    ids = classes.to_ids(labels, unlabelled=IGNORED) if ids is None else ids
    filled_before = predictions.predicted_classes(cloud) is not None
    fields = dict(predictions.without_predictions(cloud).fields) if filled_before else dict(cloud.fields)
    fields = {name: values for name, values in fields.items() if name != PREDICTION_ID} | _kept_prediction(cloud)
    if _is_asprs(classes) and (for_las or filled_before):
        fields.pop(field_named(cloud, CLASSIFICATION) or "", None)
        fields |= _classified(
            cloud, ids, np.setdiff1d(range(256), classes.ids) if kept_classes is None else kept_classes
        )
    elif (truth := predictions.true_classes(cloud)) is not None:  # It would otherwise pass for a correction.
        fields[field_named(cloud, CLASSIFICATION) or CLASSIFICATION] = truth.values.clip(min=0).astype(np.uint8)
    fields[PREDICTION] = labels
    if classes.ids != tuple(range(len(classes))):
        fields[PREDICTION_ID] = ids.astype(np.int32)
    notes: Metadata = {
        "legend": classes.legend,
        "provenance": predictions.provenance_of(model.checksum, labels, ids, classes.ids),
    }
    return replace(cloud, fields=fields, metadata={**cloud.metadata, **notes})


def with_confidence(cloud: PointCloud, chances: np.ndarray) -> PointCloud:
    """The cloud with (N,) `confidence`, and 0 where there is no label. A field of that name moves aside, once."""
    moved = f"original_{CONFIDENCE}"
    earlier = {moved: cloud.fields[CONFIDENCE]} if CONFIDENCE in cloud.fields and moved not in cloud.fields else {}
    return cloud.with_fields(**earlier, **{CONFIDENCE: np.nan_to_num(chances)})


def _is_asprs(classes: Classes) -> bool:
    pairs = zip(classes.ids, classes.names, strict=True)
    return classes.asprs or all(ASPRS.get(number, ("",))[0] == name for number, name in pairs)


def _kept_prediction(cloud: PointCloud) -> dict[str, np.ndarray]:
    """A `prediction` that a person has corrected becomes `label`; one from another program moves aside."""
    if (edited := predictions.edited_prediction(cloud)) is not None:
        earlier = {"original_label": cloud.fields["label"]} if "label" in cloud.fields else {}
        return earlier | {"label": edited.values.astype(np.int32)}
    if PREDICTION in cloud.fields and "legend" not in cloud.metadata and not field_named(cloud, ORIGINAL_CLASSES):
        return {f"original_{PREDICTION}": cloud.fields[PREDICTION]}
    return {}


def _classified(cloud: PointCloud, ids: np.ndarray, kept_classes: Sequence[int] | np.ndarray) -> dict[str, np.ndarray]:
    """`classification`, and the fields that say which of it is not the model's."""
    shown, original = numbers(cloud, CLASSIFICATION), numbers(cloud, ORIGINAL_CLASSES)
    shown = np.zeros(len(cloud), np.int64) if shown is None else shown.clip(0, 255)
    if original is None:
        original = shown if predictions.predicted_classes(cloud) is None else np.zeros_like(shown)
    corrected = np.logical_or(*predictions.corrections(cloud))
    producers = (shown == original) & (shown > UNCLASSIFIED)
    if (earlier := predictions.predicted_classes(cloud)) is not None:  # A person put the producer's class back.
        record = cloud.metadata.get("provenance")
        known = np.isin(shown, np.union1d(earlier, record.ids if record else ()))
        corrected |= producers & known & (earlier >= 0) & (shown != earlier)
    kept = corrected | (ids < 0) | (producers & np.isin(shown, kept_classes))
    fields = {CLASSIFICATION: np.where(kept, shown, ids), ORIGINAL_CLASSES: original}
    fields |= {CORRECTED: corrected} if corrected.any() else {}
    return {name: values.astype(np.uint8) for name, values in fields.items()}
