"""Segmentation losses, as sums and counts."""

import torch
from torch import Tensor

from voxloom.datasets.labelled import IGNORED
from voxloom.engine.task import Loss

_LOVASZ_POINTS = 4096


def cross_entropy(logits: Tensor, labels: Tensor, weights: Tensor) -> Loss:
    """Over the labelled rows, with (N,) weights."""
    each = torch.nn.functional.cross_entropy(logits.float(), labels, ignore_index=IGNORED, reduction="none")
    return Loss((each * weights).sum(), (weights * (labels != IGNORED)).sum(dtype=torch.float64))


def lovasz(logits: Tensor, labels: Tensor, sizes: list[int], weight: float) -> Loss:
    """The Lovász-softmax surrogate of 1 - IoU (Berman et al., 2018), for each class that is in each sample.

    Sample by sample, so that it does not depend on how samples are spread over ranks. Sorting is its cost, so large
    samples are thinned evenly.
    """
    picked, start = [], 0
    for size in sizes:
        rows = (labels[start : start + size] != IGNORED).nonzero()[:, 0] + start
        picked.append(rows[:: len(rows) // _LOVASZ_POINTS + 1])
        start += size
    chances = logits.index_select(0, torch.cat(picked)).float().softmax(dim=1)
    total, count = chances.new_zeros(()), 0
    for rows, chance in zip(picked, chances.split([len(rows) for rows in picked]), strict=True):
        present = labels[rows].unique()
        truth = (labels[rows] == present[:, None]).float()
        errors, order = (truth - chance.T.index_select(0, present)).abs().sort(dim=1, descending=True, stable=True)
        truth = truth.gather(1, order)
        members = truth.sum(dim=1, keepdim=True)
        jaccard = 1 - (members - truth.cumsum(1)) / (members + (1 - truth).cumsum(1))
        total = total + (errors * jaccard.diff(dim=1, prepend=torch.zeros_like(members))).sum()
        count += len(present)
    return Loss(total, count, weight)
