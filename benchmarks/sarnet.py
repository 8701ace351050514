"""Train `sarnet-small` on SemanticKITTI with its default schedule, and score it on sequence 08.

Usage: python benchmarks/sarnet.py [RUN [TRAINING FLAGS]]. It takes about 20 CPU minutes. Repeating the command
continues the run.
"""

import json
import sys
from pathlib import Path

from harness import DATA, hardware, report, run_command

from voxloom.engine.metrics_logger import read_records

_PAIRS = {"clean": 100, "jitter": 20, "crop": 20, "poses": 20}


def main() -> None:
    run = Path(sys.argv[1] if sys.argv[1:] else "runs/benchmark-sarnet-small")
    data = ["--data", str(DATA / "semantickitti")]
    # The last step's weights are scored, so that sequence 08 chooses nothing.
    _, seconds, _ = run_command("train", "sarnet-small", *data, "--out", run, "--best.metric", "none", *sys.argv[2:])
    last = read_records(run)[-1]
    print(f"{hardware()}; sarnet-small, {last['step']} steps")
    note = f"{seconds / 60:.1f} CPU minutes this start"
    report("minutes of training", last["seconds"] / 60, 60, at_most=True, note=note)
    for mode, pairs in _PAIRS.items():
        scoring = ["--mode", mode, "--pairs", pairs, "--csv", run / f"{mode}.csv", "--json"]
        metrics = json.loads(run_command("evaluate", run, *data, *scoring)[0])["metrics"]
        for variant in ("predicted", "predicted_refined", "given", "given_refined"):
            degrees, metres = (metrics[f"{variant}/{name}"] for name in ("rotation_degrees", "translation_metres"))
            goal = 0.8 if (mode, variant) == ("clean", "predicted") else None
            note = f"{pairs} pairs; mean error {degrees:.2f} degrees, {metres:.2f} m"
            report(f"{mode}, {variant}: share under 2 degrees and 0.5 m", metrics[f"{variant}/recall"], goal, note=note)


if __name__ == "__main__":
    main()
