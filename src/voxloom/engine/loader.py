"""Batches whose content follows from the seed and the position in the round, whoever loads them."""

import functools
import signal
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from voxloom.engine import seeds
from voxloom.engine.cursor import Cursor
from voxloom.engine.settings import TrainSettings
from voxloom.engine.stopping import SIGNALS
from voxloom.engine.task import Samples
from voxloom.errors import VoxloomError


@dataclass
class Batch:
    """A collated batch and the samples in it, or the error that loading them raised."""

    indices: list[int]
    data: Any = None
    error: VoxloomError | None = None

    def pin_memory(self) -> "Batch":
        return replace(self, data=_map_tensors(self.data, lambda tensor: tensor.pin_memory()))


class _Batches(Dataset[Batch]):
    """Epochs are laid end to end, so no sample is dropped and a batch may be larger than the data."""

    def __init__(self, samples: Samples, seed: int, round_: int, size: int) -> None:
        self.samples = replace(samples, name=str)  # Workers may get this by pickle, and need no names.
        self.seed, self.round, self.size = seed, round_, size

    def __getitem__(self, position: int) -> Batch:
        count = self.samples.count
        places = [divmod(each, count) for each in range(position, position + self.size)]
        keys = [(epoch, int(_order(self.seed, self.round, epoch, count)[at])) for epoch, at in places]
        indices = [index for _, index in keys]
        try:
            loaded = [
                self.samples.load(index, seeds.reseed(self.seed, seeds.Stream.SAMPLE, self.round, epoch, index))
                for epoch, index in keys
            ]
            return Batch(indices, self.samples.collate(loaded))
        except VoxloomError as error:  # Raised in a worker, it would come back wrapped in a traceback.
            return Batch(indices, error=error)


@functools.lru_cache(maxsize=2)
def _order(seed: int, round_: int, epoch: int, count: int) -> np.ndarray:
    return seeds.generator(seed, seeds.Stream.ORDER, round_, epoch).permutation(count)


def load_steps(samples: Samples, settings: TrainSettings, cursor: Cursor, position: int, steps: int) -> Iterator[Any]:
    """This rank's list of batches for each of `steps` steps, after `position` samples of the round have been used."""
    ranks, size = cursor.ranks, settings.batch_size
    stride = size * ranks.size
    starts = range(position + ranks.rank * size, position + steps * settings.accumulate * stride, stride)
    loader = DataLoader(
        _Batches(samples, cursor.seed, cursor.round, size),
        batch_size=None,
        sampler=starts,
        num_workers=settings.workers,
        collate_fn=_unchanged,
        pin_memory=settings.pin_memory and ranks.device.type == "cuda",
        worker_init_fn=_leave_signals_to_the_trainer,
    )
    batches = iter(loader)
    try:
        for _ in range(steps):
            yield [_on_device(next(batches), ranks.device) for _ in range(settings.accumulate)]
    finally:
        if settings.workers:
            batches._shutdown_workers()  # type: ignore[attr-defined]


def _unchanged(batch: Any) -> Any:
    return batch


def _leave_signals_to_the_trainer(worker: int) -> None:
    """Ctrl-C and schedulers signal the whole process group, and the trainer needs its workers to finish the step."""
    for number in SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def _on_device(batch: Batch, device: torch.device) -> Batch:
    if device.type == "cpu":
        return batch
    return replace(batch, data=_map_tensors(batch.data, lambda tensor: tensor.to(device, non_blocking=True)))


def _map_tensors(value: Any, function: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return function(value)
    if isinstance(value, Mapping):
        return {key: _map_tensors(item, function) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [_map_tensors(item, function) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if is_dataclass(value) and not isinstance(value, type):
        moved = object.__new__(type(value))
        for each in fields(value):
            object.__setattr__(moved, each.name, _map_tensors(getattr(value, each.name), function))
        return moved
    return value
