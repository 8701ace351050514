"""Atlas's losses. Targets are 1 in free space and NaN where nothing was observed."""

import torch
from torch import Tensor
from torch.nn import functional

from voxloom.engine.task import Loss

_RAREST = 0.01


def tsdf_loss(predicted: Tensor, target: Tensor, active: Tensor) -> Loss:
    """L1 after a logarithm that stresses the surface. A column that was never observed is outside the room: solid."""
    unknown = target.isnan()
    counted = (~unknown | unknown.all(dim=-1, keepdim=True)) & active
    errors = (_compressed(predicted) - _compressed(target.nan_to_num(-1))).abs()
    return Loss((errors * counted).sum(), counted.sum())


def _compressed(x: Tensor) -> Tensor:
    return x.sign() * x.abs().log1p()


def class_loss(logits: Tensor, labels: Tensor, weight: float, balance: float = 0.0) -> Loss:
    """Cross-entropy. Unlabelled places add nothing to the sum, but are counted.

    Each class counts in proportion to its share of the labels to the power of `-balance`.
    """
    labels = labels.long().clamp(min=-1)
    counts = torch.bincount(labels.flatten() + 1, minlength=logits.shape[1] + 1)[1:].float()
    factors = (counts + _RAREST * counts.sum()).clamp(min=1) ** -balance
    factors = factors * counts.sum() / (factors * counts).sum().clamp(min=1e-6)
    total = functional.cross_entropy(logits.float(), labels, factors, ignore_index=-1, reduction="sum")
    return Loss(total, labels.numel(), weight)


def color_loss(logits: Tensor, colors: Tensor) -> Loss:
    return Loss((logits.float().sigmoid() - colors / 255).abs().sum(), colors.numel())
