"""Train the small generation presets with their default schedules, and score them against the goals.

Usage: python benchmarks/generation.py [layout|texture|mannequins]... [--out DIR] [--steps N] | --tiny
Repeating the command continues the runs, and scores them again. Each figure has the untrained model's beside it.
"""

import argparse
import math
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import torch
from harness import DATA, hardware, report

from voxloom.config import update
from voxloom.engine.metrics_logger import read_records
from voxloom.engine.recipe import Recipe
from voxloom.engine.run import train_recipe
from voxloom.engine.settings import Cadence
from voxloom.generate.presets import PRESETS
from voxloom.models import evaluate
from voxloom.ops.runtime.memory import keep_freed_memory

STAGES = {
    "layout": ("sgan-layout-small", str(DATA / "people")),
    "texture": ("sgan-texture-small", str(DATA / "people")),
    "mannequins": ("sgan-layout-small", "simulated"),
}
# Each metric has its least value and its greatest. One with neither is only shown.
GOALS = {
    "layout": {
        "silhouette_iou": (0.75, None),
        "silhouette_variance_ratio": (0.5, 1.5),
        "area_share_distance": (None, 0.15),
        "connected": (0.95, None),
        "one_piece": (None, None),
        "real_one_piece": (None, None),
        "garment_silhouette_iou": (0.85, None),
        "garment_relabelled": (0.15, None),
        "novelty": (0.7, None),
        "coverage_error": (None, None),
    },
    "texture": {"l1_reduction": (0.25, None), "ssim": (None, None)},
    "mannequins": {
        "view_consistency": (0.8, None),
        "side_to_front_width": (0.4, 0.8),
        "one_piece": (None, None),
        "true_turn_error": (None, None),
        "true_depth_error": (None, None),
        "true_side_iou": (None, None),
    },
}
# Validation chose the model file on the figures of seed 0, so others are scored.
SCORING = {"seed": 1, "backbone_weights": "none", "inversions": 0}
TINY = {"model.resolution": 32, "batch_size": 4, "validation_samples": 4, "critic.widths": (4, 8)}
TINY_STAGES = {"mannequins": {"model.field.width": 16}, "texture": {"backbone_weights": "none"}}


def measure(stage: str, out: Path, steps: int | None, tiny: bool = False) -> tuple[dict, dict]:
    """The trained model's scores, and the untrained one's."""
    preset, data = STAGES[stage]
    task, settings = PRESETS[preset]
    if tiny:
        data, settings = "simulated:32", update(settings, TINY | TINY_STAGES[stage])
    settings, origin = replace(settings, data=data, steps=steps or settings.steps), {"preset": preset}
    run, idle = out / stage, out / f"{stage}-untrained"
    fresh, wall, cpu = not run.exists(), time.perf_counter(), time.process_time()
    if not train_recipe(Recipe.fixed(task, settings, origin), run).finished:
        raise SystemExit(75)
    wall, cpu = (time.perf_counter() - wall) / 60, (time.process_time() - cpu) / 60
    print(f"{stage}: {preset}, {settings.steps} steps; see the grids in {run / 'previews'}")
    if fresh:
        report("  CPU minutes", cpu, 60, at_most=True, note=f"{wall:.1f} by the clock")
    frozen = replace(settings.optimizer, lr=1e-30)
    once = replace(settings, steps=1, optimizer=frozen, validation_samples=2, every=Cadence(preview=1))
    train_recipe(Recipe.fixed(task, once, origin), idle)
    scoring = SCORING | ({"samples": 8} if tiny else {})
    trained, untrained = (evaluate(folder, data, scoring)["metrics"] for folder in (run, idle))
    last = [record for record in read_records(run) if record["phase"] == "validation"][-1]  # It chose nothing.
    for name, (least, greatest) in GOALS[stage].items():
        note = f"untrained {untrained.get(name, math.nan):.3f}"
        note += f", last step {last[name]:.3f}" if name in last else ""
        if least is not None or greatest is None:
            report(f"  {name}", trained.get(name, math.nan), least, note=note)
        if greatest is not None:
            report(f"  {name}", trained.get(name, math.nan), greatest, at_most=True, note=note)
    return trained, untrained


def all_tiny(out: Path) -> None:
    trained, untrained = measure("mannequins", out, 60, tiny=True)
    assert trained["true_side_iou"] > untrained["true_side_iou"] + 0.2 and trained["view_consistency"] > 0.8
    trained, untrained = measure("texture", out, 40, tiny=True)
    assert trained["l1_reduction"] > untrained["l1_reduction"] + 0.1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stages", nargs="*", help="by default, all")
    parser.add_argument("--out", type=Path, default=Path("runs/benchmark-generation"))
    parser.add_argument("--steps", type=int)
    parser.add_argument(
        "--tiny", action="store_true", help="a few steps on mannequins, to check that both stages learn"
    )
    arguments = parser.parse_args()
    if not set(arguments.stages) <= set(STAGES):
        parser.error(f"the stages are {', '.join(STAGES)}")
    keep_freed_memory()
    print(f"{hardware()}; threads: {torch.get_num_threads()}")
    if arguments.tiny:
        with tempfile.TemporaryDirectory() as folder:
            return all_tiny(Path(folder))
    for stage in arguments.stages or STAGES:
        measure(stage, arguments.out, arguments.steps)


if __name__ == "__main__":
    main()
