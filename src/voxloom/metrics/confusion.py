"""Per-class scores from a confusion matrix."""

from collections.abc import Sequence

import torch
from torch import Tensor


def confusion_matrix(truth: Tensor, prediction: Tensor, classes: int) -> Tensor:
    """(classes, classes + 1) int64 counts, with truth in rows.

    Points whose truth is negative are ignored. The last column counts those that got no prediction.
    """
    known = truth >= 0
    columns = prediction[known].where(prediction[known] >= 0, classes)
    cells = truth[known].long() * (classes + 1) + columns
    return torch.bincount(cells, minlength=classes * (classes + 1)).reshape(classes, classes + 1)


def class_iou(confusion: Tensor) -> Tensor:
    """(classes,) intersection over union; NaN for a class that is neither true nor predicted anywhere."""
    hits, truths = confusion.diagonal().double(), confusion.sum(dim=1)
    return hits / (truths + confusion.sum(dim=0)[: len(hits)] - hits)


def class_metrics(confusion: Tensor, names: Sequence[str]) -> dict[str, float]:
    """`miou`, `accuracy` and `iou/<class>`. Undefined scores are left out, also of the mean."""
    if not confusion.any():
        return {}
    iou = class_iou(confusion)
    metrics = {"miou": iou.nanmean().item(), "accuracy": int(confusion.diagonal().sum()) / int(confusion.sum())}
    return metrics | {f"iou/{name}": score.item() for name, score in zip(names, iou, strict=True) if not score.isnan()}
