"""What the engine adds to a bare PyTorch loop on `minkunet-small`, and whether its memory stays flat.

Usage: python benchmarks/engine.py [time|memory] [--tiny]
"""

import tempfile
import time
from dataclasses import replace
from typing import Any

import psutil
import torch
from harness import arguments_of, hardware, report

from voxloom.engine import Cursor, Loss, seeds, train
from voxloom.engine.loader import load_steps
from voxloom.engine.optimizers import build_optimizer, learning_rate
from voxloom.ops.runtime import keep_freed_memory
from voxloom.segment.presets import PRESETS
from voxloom.segment.training.task import SegmentSettings, SegmentTask

STEPS, MEMORY_STEPS = 110, 2000


class Paired(SegmentTask):
    """Takes one step of a bare loop, on a twin, inside each step of the engine. Both then meet the same machine."""

    def __init__(self, settings: SegmentSettings) -> None:
        super().__init__(settings)
        self.twin = SegmentTask(settings)
        self.twin.model.load_state_dict(self.model.state_dict())
        self.optimizer = build_optimizer(self.twin.objectives()[0])
        self.loader = load_steps(self.twin.batches(Cursor()), settings, Cursor(), 0, settings.steps)
        self.state.update(bare=[], starts=[])

    def loss(self, batch: Any, cursor: Cursor) -> dict[str, Loss]:
        start = time.perf_counter()
        self.state["starts"].append(start)
        (own,) = next(self.loader)
        seeds.reseed(0, seeds.Stream.STEP, cursor.step, 0)
        self.optimizer.zero_grad()
        loss = sum(term.total * term.weight / term.count for term in self.twin.loss(own.data, cursor).values())
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.twin.model.parameters(), self.settings.optimizer.clip)
        rate = learning_rate(self.settings.optimizer, cursor.step, self.settings.steps, 1.0)
        self.optimizer.param_groups[0]["lr"] = rate
        self.optimizer.step()
        self.state["bare"].append(time.perf_counter() - start)
        seeds.reseed(0, seeds.Stream.STEP, cursor.step, 0)
        terms = super().loss(batch, cursor)
        if cursor.step < 3:  # Later, rounding differences have grown.
            assert torch.isclose(loss.float(), sum(t.total * t.weight / t.count for t in terms.values()).float(), 1e-2)
        return terms


class Watched(SegmentTask):
    def loss(self, batch: Any, cursor: Cursor) -> dict[str, Loss]:
        self.state.setdefault("memory", []).append(psutil.Process().memory_info().rss / 1e9)
        return super().loss(batch, cursor)


def added_time(settings: SegmentSettings, steps: int) -> None:
    with tempfile.TemporaryDirectory() as run:
        state = train(Paired, replace(settings, steps=steps + 1), run).state
    warm_up = steps // 11
    bare = sum(state["bare"][warm_up:steps])
    engine = state["starts"][steps] - state["starts"][warm_up] - bare
    note = f"{engine:.1f} s against {bare:.1f} s, with logs and a checkpoint"
    report("time added to a bare loop, percent", 100 * (engine / bare - 1), 3, at_most=True, note=note)


def memory_growth(settings: SegmentSettings, steps: int) -> None:
    with tempfile.TemporaryDirectory() as run:
        memory = train(Watched, replace(settings, steps=steps, batch_size=1, crop=3000), run).state["memory"]
    early, late = max(memory[steps // 4 : steps // 2]), max(memory[-steps // 4 :])
    note = f"{late:.2f} GB against {early:.2f} GB"
    report(f"memory in the last quarter of {steps} steps over the second", late / early, 1.05, at_most=True, note=note)


def main() -> None:
    parser = arguments_of(__doc__)
    parser.add_argument("parts", nargs="*", default=["time", "memory"])
    arguments = parser.parse_args()
    keep_freed_memory()
    print(hardware())
    settings = replace(PRESETS["minkunet-small"][1], data="simulated:16")
    if arguments.tiny:
        settings = replace(settings, data="simulated:2", voxel_size=0.5, crop=1000, batch_size=1)
    for part in arguments.parts:
        measure, steps = {"time": (added_time, STEPS), "memory": (memory_growth, MEMORY_STEPS)}[part]
        measure(settings, 4 if arguments.tiny else steps)


if __name__ == "__main__":
    main()
