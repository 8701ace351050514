"""Per-class scores from a confusion matrix."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from voxloom.geometry.tensors import as_tensor


def confusion_matrix(truth: Any, prediction: Any, classes: int) -> Tensor:
    """(classes, classes + 1) int64 counts, with truth in rows, from (N,) labels as arrays or tensors.

    Points whose truth is negative are ignored. The last column counts those that got no prediction.
    """
    truth, prediction = as_tensor(truth).long(), as_tensor(prediction).long()
    cells = (truth * (classes + 1) + prediction.where(prediction >= 0, classes))[truth >= 0]
    return torch.bincount(cells, minlength=classes * (classes + 1)).reshape(classes, classes + 1)


def class_iou(confusion: Any) -> Tensor:
    """(classes,) intersection over union; NaN for a class that is neither true nor predicted anywhere."""
    confusion = as_tensor(confusion)
    hits = confusion.diagonal().double()
    return hits / (confusion.sum(dim=1) + confusion.sum(dim=0)[: len(hits)] - hits)


def class_metrics(confusion: Any, names: Sequence[str]) -> dict[str, float]:
    """`miou`, `accuracy` and `iou/<class>`. Undefined scores are left out, also of the mean."""
    if not confusion.any():
        return {}
    iou = class_iou(confusion)
    metrics = {"miou": iou.nanmean().item(), "accuracy": int(confusion.diagonal().sum()) / int(confusion.sum())}
    return metrics | {f"iou/{name}": score.item() for name, score in zip(names, iou, strict=True) if not score.isnan()}
