"""Scoring a segmenter on the original points of held-out scans."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from voxloom.config import update
from voxloom.datasets.labelled import IGNORED, DatasetSettings, LabelledCloud, Scan, translation
from voxloom.datasets.segmentation import open_segmentation
from voxloom.datasets.sources import nothing_held_out
from voxloom.engine.cursor import Cursor
from voxloom.errors import InputError
from voxloom.metrics.confusion import class_iou, class_metrics, confusion_matrix
from voxloom.report.sections import Confusion, Layer, Scene, Section, Table
from voxloom.segment.segmenter import Segmenter


@dataclass(frozen=True, kw_only=True)
class EvaluateSettings:
    dataset: dict[str, Any] = field(default_factory=dict)
    """Changes to how a folder of your own clouds was read in training."""


def evaluate(model: Segmenter, card: Mapping[str, Any], data: str, settings: EvaluateSettings) -> dict[str, Any]:
    """Scores on a dataset's validation split, or on those clouds of a plain folder that the model has not seen."""
    training = card["training_data"]
    dataset = open_segmentation(
        data, update(update(DatasetSettings(), training["settings"]), settings.dataset, prefix="dataset.")
    )
    scans = dataset.unseen_by(training["fingerprints"])
    if not scans:
        raise nothing_held_out(
            data,
            "scans",
            "Give a dataset with a validation split (sequence 08 in SemanticKITTI), or other labelled clouds.",
        )
    table = translation(dataset.classes, model.classes)
    if (table == IGNORED).all():
        theirs, ours = dataset.classes.names, model.classes.names
        raise InputError(f"{data} has the classes {theirs}, and the model {ours}. Use data that matches.")
    confusion = score(model, scans, Cursor(), table)
    if not confusion.any():
        raise InputError(
            f"The held-out scans of {data} have no labelled points. Check the label field and the classes."
        )
    metrics = class_metrics(confusion, model.classes.names)
    undefined = [name for name in model.classes.names if f"iou/{name}" not in metrics]
    return {"metrics": metrics, "undefined": undefined, "scans": len(scans), "points": int(confusion.sum())}


def score(model: Segmenter, scans: Sequence[Scan], cursor: Cursor, table: np.ndarray | None = None) -> Tensor:
    """The confusion matrix over the valid, labelled points of some scans."""
    classes = len(model.classes)

    def one(index: int) -> np.ndarray:
        scan = scans[index].read()
        truth = torch.from_numpy(scan.labels if table is None else table[scan.labels])
        return confusion_matrix(truth.where(scan.cloud.valid, IGNORED), model.predict(scan.cloud), classes).numpy()

    return torch.from_numpy(sum(cursor.map(one, len(scans)), np.zeros((classes, classes + 1), np.int64)))


def prediction_scene(model: Segmenter, scan: LabelledCloud, name: str, caption: str) -> Scene:
    """A scan in 3D, with its predicted labels and its true ones."""
    valid = scan.cloud.valid.numpy()
    colors = None if scan.cloud.colors is None else scan.cloud.colors.numpy()[valid]
    labels = model.predict(scan.cloud).numpy()[valid]
    layer = Layer(name, scan.cloud.xyz.numpy()[valid], labels=labels, truth=scan.labels[valid], colors=colors)
    return Scene(f"Prediction for {name}", [layer], model.classes.names, model.classes.palette, caption=caption)


def class_sections(confusion: Tensor, names: Sequence[str]) -> list[Section]:
    """Per-class scores and the confusion matrix."""
    rows = list(zip(names, class_iou(confusion).tolist(), confusion.sum(dim=1).tolist(), strict=True))
    return [
        Table("Classes", ("Class", "IoU", "Points"), rows),
        Confusion("Confusion", names, confusion[:, :-1].numpy()),
    ]
