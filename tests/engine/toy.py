"""A tiny task with switches for everything that can go wrong in training."""

import os
import signal
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from torch import nn

from voxloom.engine import Loss, Objective, OptimizerSettings, Samples, Task, TrainSettings
from voxloom.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Shape:
    width: int = 8
    norm: bool = True
    dropout: float = 0.2


@dataclass(frozen=True, kw_only=True)
class ToySettings(TrainSettings):
    steps: int = 12
    batch_size: int = 2
    model: Shape = field(default_factory=Shape)
    optimizer: OptimizerSettings = field(default=OptimizerSettings(lr=0.01, schedule="cosine"))
    samples: int = 7
    validation_samples: int = 3
    rounds: int = 1
    adversary: bool = False
    nan_steps: tuple[int, ...] = ()
    nan_rank: int = 0
    unlabelled: tuple[int, ...] = ()
    unreadable: int = -1
    scores: tuple[float, ...] = ()
    """If given, the validation score at each step."""


class Network(nn.Module):
    def __init__(self, shape):
        super().__init__()
        norm = nn.BatchNorm1d(shape.width) if shape.norm else nn.Identity()
        self.body = nn.Sequential(nn.Linear(3, shape.width), norm, nn.Tanh(), nn.Dropout(shape.dropout))
        self.head = nn.Linear(shape.width, 1)
        self.sometimes = nn.Linear(3, 1)
        self.never = nn.Linear(3, 1)

    def forward(self, x, special=None):
        y = self.head(self.body(x))
        return y + self.sometimes(x) * special[:, None] if special is not None and special.any() else y


def cloud(index):
    """Samples differ in size, so that ranks hold unequal point counts."""
    return torch.from_numpy(np.random.default_rng(index).normal(size=(3 + 5 * index % 17, 3))).float()


class Toy(Task):
    defaults = ToySettings()

    def __init__(self, settings):
        super().__init__(settings)
        self.model, self.critic = Network(settings.model), nn.Sequential(nn.Linear(1, 4), nn.Tanh(), nn.Linear(4, 1))
        self.rounds = settings.rounds
        _arm_kill_during_save()

    def objectives(self):
        critic = [Objective("critic", self.critic, self.critic_loss, OptimizerSettings(name="rmsprop"))]
        return [Objective("fit", self.model, self.loss, self.settings.optimizer), *critic[: self.settings.adversary]]

    def advance(self, cursor):
        self.state["shift"] = self.state.get("shift", torch.zeros(())) + torch.rand(())
        self.state["note"] = (np.float32(0.5), Path("somewhere"))

    def batches(self, cursor):
        def load(index, rng):
            if index == self.settings.unreadable:
                raise InputError(f"cloud {index} is cut short.")
            x = cloud(index) + torch.from_numpy(rng.normal(0, 0.1, 3)).float() + 0.01 * torch.randn(3)
            flags = (torch.full((len(x),), flag) for flag in (index == 1, index not in self.settings.unlabelled))
            return x, x.sum(dim=1, keepdim=True) + self.state["shift"], *flags

        def collate(samples):
            return [torch.cat(parts) for parts in zip(*samples, strict=True)]

        return Samples(self.settings.samples, load, collate, lambda index: f"cloud {index}")

    def loss(self, batch, cursor):
        x, y, special, labelled = batch
        if cursor.step in self.settings.nan_steps and int(os.environ.get("LOCAL_RANK", 0)) == self.settings.nan_rank:
            x = x * torch.nan
        prediction = self.model(x, special)
        count = int(labelled.sum())
        terms = {"error": Loss((prediction - y)[labelled].square().mean() * count, count)}
        if self.settings.adversary:
            terms["fooling"] = Loss(nn.functional.softplus(-self.critic(prediction)).sum(), len(x), 0.1)
        return terms

    def critic_loss(self, batch, cursor):
        real = batch[1].clone().requires_grad_()
        verdict = self.critic(real)
        (slope,) = torch.autograd.grad(verdict.sum(), real, create_graph=True)
        total = nn.functional.softplus(-verdict) + nn.functional.softplus(self.critic(self.model(batch[0])))
        return Loss((total + slope.square()).sum(), len(real))

    def evaluate(self, cursor):
        if self.settings.scores:
            return {"score": self.settings.scores[cursor.step - 1]}

        def one(index):
            x = cloud(100 + index) + 0.01 * torch.randn(3)
            return (self.model(x)[:, 0] - x.sum(dim=1)).square().sum().item(), len(x)

        with cursor.phase("scoring"):
            totals, counts = zip(*cursor.map(one, self.settings.validation_samples), strict=True)
        return {"error": sum(totals) / sum(counts), "points": sum(counts)}

    def preview(self, cursor):
        return {"grey": np.full((4, 6, 3), cursor.step, np.uint8)}


def _arm_kill_during_save():
    """With TOY_DIE_IN_SAVE=N, the process is killed with its Nth checkpoint half written."""
    remaining = int(os.environ.get("TOY_DIE_IN_SAVE", 0))
    write = Path.write_bytes

    def write_half(path, content):
        nonlocal remaining
        remaining -= "step-" in path.name
        if not remaining:
            write(path, content[: len(content) // 2])
            os.killpg(0, signal.SIGKILL)
        return write(path, content)

    if remaining:
        Path.write_bytes = write_half
