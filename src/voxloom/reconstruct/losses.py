"""Atlas's losses. Targets are 1 in free space and NaN where nothing was observed."""

from torch import Tensor
from torch.nn import functional

from voxloom.engine.task import Loss


def tsdf_loss(predicted: Tensor, target: Tensor, active: Tensor) -> Loss:
    """L1 after a logarithm that stresses the surface. A column that was never observed is outside the room: solid."""
    unknown = target.isnan()
    counted = (~unknown | unknown.all(dim=-1, keepdim=True)) & active
    errors = (_compressed(predicted) - _compressed(target.nan_to_num(-1))).abs()
    return Loss((errors * counted).sum(), counted.sum())


def _compressed(x: Tensor) -> Tensor:
    return x.sign() * x.abs().log1p()


def class_loss(logits: Tensor, labels: Tensor, weight: float) -> Loss:
    """Cross-entropy. Unlabelled places add nothing to the sum, but are counted."""
    total = functional.cross_entropy(logits.float(), labels.long().clamp(min=-1), ignore_index=-1, reduction="sum")
    return Loss(total, labels.numel(), weight)


def color_loss(logits: Tensor, colors: Tensor) -> Loss:
    return Loss((logits.float().sigmoid() - colors / 255).abs().sum(), colors.numel())
