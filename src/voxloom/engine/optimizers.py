"""Optimisers, learning-rate schedules and the EMA of the weights."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from voxloom.engine.muon import Muon
from voxloom.engine.settings import OptimizerSettings
from voxloom.engine.task import Objective


def build_optimizer(objective: Objective) -> torch.optim.Optimizer:
    """An optimiser with one parameter group for each factor on the rate, which it keeps under `factor`."""
    by_factor: dict[float, list[nn.Parameter]] = {}
    for name, parameter in objective.module.named_parameters():
        if parameter.requires_grad:
            factor = next((rate for prefix, rate in objective.rates.items() if name.startswith(prefix)), 1.0)
            by_factor.setdefault(float(factor), []).append(parameter)
    groups = [{"params": parameters, "factor": factor} for factor, parameters in by_factor.items()]
    settings = objective.optimizer
    shared: dict[str, Any] = {"lr": settings.lr, "eps": settings.eps, "weight_decay": settings.weight_decay}
    if settings.name == "rmsprop":
        return torch.optim.RMSprop(groups, alpha=settings.alpha, momentum=settings.momentum, **shared)
    if settings.name == "muon":
        return Muon(groups, betas=settings.betas, **shared)
    kind = torch.optim.AdamW if settings.name == "adamw" else torch.optim.Adam
    return kind(groups, betas=settings.betas, fused=True, **shared)


def learning_rate(settings: OptimizerSettings, step: int, length: int, steps_per_epoch: float) -> float:
    """The rate of step `step`, counted from 0, in a round of `length` steps."""
    warmup = math.ceil(settings.warmup * length)
    factor = min(1.0, (step + 1) / warmup) if warmup else 1.0
    if settings.schedule == "step":
        factor *= settings.decay ** (step // (settings.decay_steps or settings.decay_epochs * steps_per_epoch))
    elif settings.schedule == "cosine":
        done = max(0, step - warmup) / max(1, length - warmup)
        factor *= settings.final + (1 - settings.final) * (1 + math.cos(math.pi * done)) / 2
    return settings.lr * factor


class EMA:
    """An exponential moving average of a model's weights and statistics. With a decay of 0 it is the model itself."""

    def __init__(self, model: nn.Module, decay: float) -> None:
        self.model, self.decay = model, decay
        self.weights: dict[str, Tensor] = {}
        self.restart()

    def restart(self) -> None:
        """Begin again from the model's present weights."""
        if self.decay:
            self.weights = {name: value.clone() for name, value in self.model.state_dict().items()}

    def update(self, step: int) -> None:
        if not self.decay:
            return
        # A short memory at first, so that early averages are not mostly the random start.
        decay = min(self.decay, (1 + step) / (10 + step))
        for name, value in self.model.state_dict().items():
            if value.is_floating_point():
                self.weights[name].lerp_(value, 1 - decay)
            else:
                self.weights[name].copy_(value)


@contextmanager
def evaluating(model: nn.Module, weights: dict[str, Tensor]) -> Iterator[None]:
    """A block with the model in eval mode, without gradients, and with other weights if any are given."""
    with ExitStack() as restore, torch.no_grad():
        for module in model.modules():
            restore.callback(setattr, module, "training", module.training)
        if weights:
            restore.callback(model.load_state_dict, {name: value.clone() for name, value in model.state_dict().items()})
            model.load_state_dict(weights)
        model.eval()
        yield
