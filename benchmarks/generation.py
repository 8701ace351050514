"""Train the small generation presets with their default schedules, and score them against the goals.

Usage: python benchmarks/generation.py [layout|texture|mannequins]... [--out DIR] [--steps N]
Each stage takes up to an hour on two cores. Repeating the command continues the runs.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from harness import DATA, hardware, report

from voxloom.engine.journal import read_records

VOXLOOM = [sys.executable, "-m", "voxloom"]
STAGES = {
    "layout": ("sgan-layout-small", str(DATA / "people")),
    "texture": ("sgan-texture-small", str(DATA / "people")),
    "mannequins": ("sgan-layout-small", "simulated"),
}
# Each goal is a metric, its least value and its greatest.
GOALS = {
    "layout": [
        ("silhouette_iou", 0.75, None),
        ("silhouette_variance_ratio", 0.5, 1.5),
        ("area_share_distance", None, 0.15),
        ("connected", 0.95, None),
        ("garment_silhouette_iou", 0.85, None),
        ("garment_relabelled", 0.15, None),
        ("novelty", 0.7, None),
    ],
    "texture": [("l1_reduction", 0.25, None)],
    "mannequins": [("view_consistency", 0.8, None), ("side_to_front_width", 0.4, 0.8)],
}


def measure(stage: str, run: Path, steps: int | None) -> None:
    preset, data = STAGES[stage]
    length = ["--steps", str(steps)] if steps else []
    subprocess.run(
        [*VOXLOOM, "train", preset, "--data", data, "--out", str(run), *length], check=True, stdout=sys.stderr
    )
    # Validation chose the model file on the figures of seed 0, so others are scored. The last step chose nothing.
    options = ["--json", "--seed", "1", "--backbone", "none", "--inversions", "0"]
    metrics = json.loads(subprocess.check_output([*VOXLOOM, "evaluate", str(run), "--data", data, *options]))["metrics"]
    last = [record for record in read_records(run) if record["phase"] == "validation"][-1]
    print(f"{stage}: {preset}, {last['step']} steps; see the grids in {run / 'previews'}")
    for name, least, greatest in GOALS[stage]:
        note = f"last step {last[name]:.3f}" if name in last else ""
        for bound, at_most in ((least, False), (greatest, True)):
            if bound is not None:
                report(f"  {name}", metrics.get(name, float("nan")), bound, at_most=at_most, note=note)
    report("  minutes", last["seconds"] / 60, 60, at_most=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stages", nargs="*", help="by default, all")
    parser.add_argument("--out", type=Path, default=Path("runs/benchmark-generation"))
    parser.add_argument("--steps", type=int)
    arguments = parser.parse_args()
    if not set(arguments.stages) <= set(STAGES):
        parser.error(f"the stages are {', '.join(STAGES)}")
    print(hardware())
    for stage in arguments.stages or STAGES:
        measure(stage, arguments.out / stage, arguments.steps)


if __name__ == "__main__":
    main()
