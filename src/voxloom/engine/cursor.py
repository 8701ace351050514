"""Where a run is, as a task sees it."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch

from voxloom.engine import seeds
from voxloom.engine.guest import borrowed_process
from voxloom.engine.ranks import Ranks, Value
from voxloom.errors import VoxloomError
from voxloom.progress import track


class Stopped(VoxloomError):
    """A run was asked to stop. It has saved, and the next start does again whatever followed the checkpoint."""


class Stopwatch:
    """Seconds by phase. Time inside a nested phase counts for that phase alone."""

    def __init__(self) -> None:
        self.seconds: defaultdict[str, float] = defaultdict(float)
        self._open: list[str] = []

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        self._open.append(name)
        try:
            yield
        finally:
            elapsed = time.perf_counter() - start
            self.seconds[self._open.pop()] += elapsed
            if self._open:
                self.seconds[self._open[-1]] -= elapsed


@dataclass(frozen=True, kw_only=True)
class Cursor:
    """The position of a run. Global random generators are seeded from it before every call into a task."""

    seed: int = 0
    round: int = 0
    step: int = 0
    """Steps finished so far, in all rounds."""
    round_step: int = 0
    """Steps finished so far in this round."""
    folder: Path | None = None
    """The run folder. Write to it inside `on_first`."""
    ranks: Ranks = field(default_factory=Ranks, repr=False)
    """This and the fields after it are the engine's own."""
    stopwatch: Stopwatch = field(default_factory=Stopwatch, repr=False)
    signalled: Callable[[], bool] = field(default=lambda: False, repr=False)

    @property
    def device(self) -> torch.device:
        return self.ranks.device

    def rng(self, *keys: int) -> np.random.Generator:
        """A generator that is the same on every rank, and depends only on the seed, the round and `keys`."""
        return seeds.generator(self.seed, seeds.Stream.HOOK, self.round, *keys)

    def map(self, function: Callable[[int], Value], count: int, title: str = "Validating") -> list[Value]:
        """`[function(0), ..., function(count - 1)]` on every rank, with each call made on just one of them.

        Nothing is padded or repeated and each call is seeded by its index, so the list is the same at any world size.
        Results travel by pickle: return small values on the CPU.
        """
        ranks = self.ranks

        def call(index: int) -> Value:
            if self.signalled():
                raise Stopped
            seeds.reseed(self.seed, seeds.Stream.ITEM, index)
            return function(index)

        mine = range(ranks.rank, count, ranks.size)
        with borrowed_process():
            shards = ranks.together(lambda: [call(index) for index in track(mine, title, quiet=ranks.rank > 0)])
            seeds.reseed(self.seed, seeds.Stream.ITEM, count)
        return [shards[index % ranks.size][index // ranks.size] for index in range(count)]

    def on_first(self, work: Callable[[], Value]) -> Value:
        """Do some work, such as writing a file, on one rank. All ranks call this, and all get its result."""
        try:
            return self.ranks.on_first(work)
        finally:
            seeds.reseed(self.seed, seeds.Stream.HOOK, self.round, self.step, 1)

    def phase(self, name: str) -> AbstractContextManager[None]:
        """Book the time of a block under its own name in the run's summary."""
        return self.stopwatch.phase(name)
