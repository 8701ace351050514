"""What a system gives the engine. A run is rounds; a round is steps; a step updates each objective in order."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from torch import Tensor, nn
from torch.utils.data import default_collate

from voxloom.config import to_plain
from voxloom.engine.cursor import Cursor
from voxloom.engine.settings import OptimizerSettings, TrainSettings
from voxloom.report.sections import Section


@dataclass(frozen=True)
class Loss:
    """One term of a loss, as a sum and a count, so that it can be averaged over ranks with unequal counts.

    A term whose count is zero contributes nothing, even if its sum is NaN.
    """

    total: Tensor
    count: float | Tensor
    weight: float = 1.0
    """Its factor in the objective. With 0 the term is only logged."""


@dataclass(frozen=True)
class Objective:
    """Parameters, and a loss that they minimise. While it runs, the parameters of other objectives are frozen."""

    name: str
    module: nn.Module
    loss: Callable[[Any, Cursor], Loss | Mapping[str, Loss]]
    """From a batch, already on the device, to one or several named terms."""
    optimizer: OptimizerSettings
    rates: Mapping[str, float] = field(default_factory=dict)
    """Factors on the learning rate, for parameters whose names start with a key."""


@dataclass(frozen=True)
class Samples:
    """A round's training data. The engine chooses the order, the batches and each rank's share."""

    count: int
    load: Callable[[int, np.random.Generator], Any]
    """From an index and a generator for its augmentation to a sample. It may run in a worker process."""
    collate: Callable[[list[Any]], Any] = default_collate
    name: Callable[[int], str] = str
    """What to call a sample in the log."""


class Task(ABC):
    """A model with its data and losses. Every rank builds one from the same settings and the same seed."""

    defaults: ClassVar[TrainSettings] = TrainSettings()
    """The settings that files and flags start from when the task is named by its import path."""
    inherited: ClassVar[Mapping[str, str]] = {}
    """Settings that follow the `init` model unless they are given, each with its key in that card's `preprocessing`."""

    model: nn.Module
    """What is averaged, validated and written to `model.safetensors`."""
    rounds: int = 1
    files: tuple[str, ...] = ()
    """The files that it writes in the run folder, as glob patterns."""
    heads: tuple[str, ...] = ()
    """Prefixes of the weights that depend on the classes. `init` leaves them new when the classes differ."""

    def __init__(self, settings: Any) -> None:
        self.settings = settings
        self.state: dict[str, Any] = {}
        """Tensors and primitives that outlive a step. Rank 0's are saved, and they are restored on the CPU."""
        self.earlier_data: dict[str, list[Any]] = {}
        """The `fingerprints` and `sketches` of other data that the weights have trained on, as under `init`."""

    def inherit(self, card: Mapping[str, Any], *, continuing: bool) -> None:  # noqa: B027
        """Take over what the weights depend on, from the card of the run's checkpoint or of the `init` model.

        It is called before any other method but `card`, with `earlier_data` set, and may replace `model`.
        """

    @abstractmethod
    def objectives(self) -> Sequence[Objective]:
        """What each step updates, in order. Called once."""

    @abstractmethod
    def batches(self, cursor: Cursor) -> Samples:
        """This round's data. Called again on a resume, so it must follow from the settings, `state` and the round."""

    def evaluate(self, cursor: Cursor) -> Mapping[str, float]:
        """Validation scores. Called on every rank, in eval mode, without gradients. Share work with `cursor.map`."""
        return {}

    def advance(self, cursor: Cursor) -> bool | None:
        """Start a round, the first included, on every rank. Returning False ends the run instead."""
        return None

    def round_steps(self, cursor: Cursor) -> int | None:
        """This round's length, where it is not the one in the settings."""
        return None

    def preview(self, cursor: Cursor) -> Mapping[str, np.ndarray]:
        """Named (H, W, 3) uint8 pictures of the model's output. Called on rank 0 alone."""
        return {}

    def card(self) -> Mapping[str, Any]:
        """Entries for the model's card: `architecture`, `preprocessing`, `classes`, `palette`, `training_data`."""
        return {}

    def report(self, cursor: Cursor) -> Sequence[Section]:
        """This task's part of `report.html`. Called on rank 0 alone, with the weights of `model.safetensors`."""
        return []


def card_of(task: Task, step: int = 0) -> dict[str, Any]:
    """The whole card of a task's model, as plain data."""
    settings = task.settings
    usual = {"architecture": "custom", "settings": getattr(settings, "model", {})}
    card = to_plain({**usual, "training_data": {"name": Path(settings.data).name}, **task.card(), "step": step})
    if task.earlier_data:
        card["training_data"]["earlier"] = task.earlier_data
    return card
