"""Atlas's losses. Targets are 1 in free space and NaN where nothing was observed."""

import torch
from torch import Tensor
from torch.nn import functional

from voxloom.engine.task import Loss

_RAREST = 0.01
_NEAR, _RIGHT = 0.35, 0.22
"""In truncations of three voxels: the band in which confidence is learned, and the error that it forgives."""
_CONFIDENCE_WEIGHT = 0.15


def tsdf_loss(predicted: Tensor, target: Tensor, active: Tensor, *, whole_rooms: bool = True) -> Loss:
    """L1 after a logarithm that stresses the surface. Around whole rooms, a column that was never observed is solid."""
    unknown = target.isnan()
    counted = (~unknown | (unknown.all(dim=-1, keepdim=True) & whole_rooms)) & active
    errors = (_compressed(predicted) - _compressed(target.nan_to_num(-1))).abs()
    return Loss((errors * counted).sum(), counted.sum())


def confidence_loss(logits: Tensor, predicted: Tensor, target: Tensor, seen: Tensor) -> Loss:
    """Cross-entropy near the predicted surface, on whether it is right. Surface that no view could measure is not."""
    near = seen & (predicted.abs() < _NEAR)
    right = ((predicted - target).abs() < _RIGHT).float()
    errors = functional.binary_cross_entropy_with_logits(logits.float(), right, reduction="none")
    return Loss((errors * near).sum(), near.sum(), _CONFIDENCE_WEIGHT)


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
