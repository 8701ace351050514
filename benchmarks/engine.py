"""What the engine adds to a bare PyTorch loop on `minkunet-small`, and whether its memory stays flat.

Usage: python benchmarks/engine.py [time|memory]
"""

import sys
import tempfile
import time
from dataclasses import replace
from typing import Any

import psutil
import torch
from harness import hardware, report

from voxloom.engine import Cursor, Loss, seeds, train
from voxloom.engine.loader import load_steps
from voxloom.engine.optimizers import build_optimizer, learning_rate
from voxloom.ops.runtime.memory import keep_freed_memory
from voxloom.segment.presets import PRESETS
from voxloom.segment.training.task import SegmentSettings, SegmentTask

STEPS, WARM_UP, MEMORY_STEPS = 110, 10, 2000


class Paired(SegmentTask):
    """Takes one step of a bare loop, on a twin, inside each step of the engine. Both then meet the same machine."""

    def __init__(self, settings: SegmentSettings) -> None:
        super().__init__(settings)
        self.twin = SegmentTask(settings)
        self.twin.model.load_state_dict(self.model.state_dict())
        self.optimizer = build_optimizer(self.twin.objectives()[0])
        self.loader = load_steps(self.twin.batches(Cursor()), settings, Cursor(), 0, settings.steps)
        self.state.update(bare=0.0, starts=[])

    def loss(self, batch: Any, cursor: Cursor) -> dict[str, Loss]:
        start = time.perf_counter()
        self.state["starts"].append(start)
        (own,) = next(self.loader)
        seeds.reseed(0, seeds.Stream.STEP, cursor.step, 0)
        self.optimizer.zero_grad()
        loss = sum(term.total * term.weight / term.count for term in self.twin.loss(own.data, cursor).values())
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.twin.model.parameters(), self.settings.optimizer.clip)
        self.optimizer.param_groups[0]["lr"] = learning_rate(self.settings.optimizer, cursor.step, STEPS + 1, 1.0)
        self.optimizer.step()
        self.state["bare"] += (time.perf_counter() - start) * (WARM_UP <= cursor.step < STEPS)
        seeds.reseed(0, seeds.Stream.STEP, cursor.step, 0)
        terms = super().loss(batch, cursor)
        if cursor.step < 3:  # Later, rounding differences have grown.
            assert torch.isclose(loss.float(), sum(t.total * t.weight / t.count for t in terms.values()).float(), 1e-2)
        return terms


class Watched(SegmentTask):
    def loss(self, batch: Any, cursor: Cursor) -> dict[str, Loss]:
        self.state.setdefault("memory", []).append(psutil.Process().memory_info().rss / 1e9)
        return super().loss(batch, cursor)


def added_time(settings: SegmentSettings) -> None:
    with tempfile.TemporaryDirectory() as run:
        state = train(Paired, replace(settings, steps=STEPS + 1), run).state
    engine = state["starts"][STEPS] - state["starts"][WARM_UP] - state["bare"]
    note = f"{engine:.1f} s against {state['bare']:.1f} s, with logs and a checkpoint"
    report("time added to a bare loop, percent", 100 * (engine / state["bare"] - 1), 3, at_most=True, note=note)


def memory_growth(settings: SegmentSettings, steps: int = MEMORY_STEPS) -> None:
    with tempfile.TemporaryDirectory() as run:
        memory = train(Watched, replace(settings, steps=steps, batch_size=1, crop=3000), run).state["memory"]
    early, late = max(memory[steps // 4 : steps // 2]), max(memory[-steps // 4 :])
    note = f"{late:.2f} GB against {early:.2f} GB"
    report(f"memory in the last quarter of {steps} steps over the second", late / early, 1.05, at_most=True, note=note)


def main() -> None:
    keep_freed_memory()
    print(hardware())
    for part in sys.argv[1:] or ("time", "memory"):
        {"time": added_time, "memory": memory_growth}[part](replace(PRESETS["minkunet-small"][1], data="simulated:16"))


if __name__ == "__main__":
    main()
