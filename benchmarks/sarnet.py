"""Train `sarnet-small` on SemanticKITTI with its default schedule, and score it on sequence 08.

Usage: python benchmarks/sarnet.py [RUN [TRAINING FLAGS]]. It takes up to an hour on two cores. Repeating the command
continues the run.
"""

import json
import subprocess
import sys
from pathlib import Path

from harness import DATA, hardware, report

from voxloom.engine.journal import read_records


def main() -> None:
    run = Path(sys.argv[1] if sys.argv[1:] else "runs/benchmark-sarnet-small")
    voxloom, data = [sys.executable, "-m", "voxloom"], ["--data", str(DATA / "semantickitti")]
    # The last step's weights are scored, so that sequence 08 chooses nothing.
    training = ["train", "sarnet-small", *data, "--out", str(run), "--best.metric", "none", *sys.argv[2:]]
    subprocess.run([*voxloom, *training], check=True, stdout=sys.stderr)
    last = read_records(run)[-1]
    print(f"{hardware()}; sarnet-small, {last['step']} steps")
    report("minutes of training", last["seconds"] / 60, 60, at_most=True)
    for mode in ("clean", "jitter", "crop", "poses"):
        scoring = ["evaluate", str(run), *data, "--mode", mode, "--csv", str(run / f"{mode}.csv"), "--json"]
        metrics = json.loads(subprocess.check_output([*voxloom, *scoring]))["metrics"]
        for variant in ("predicted", "predicted_refined", "given", "given_refined"):
            degrees, metres = (metrics[f"{variant}/{name}"] for name in ("rotation_degrees", "translation_metres"))
            goal = 0.8 if (mode, variant) == ("clean", "predicted") else None
            note = f"mean error {degrees:.2f} degrees, {metres:.2f} m"
            report(f"{mode}, {variant}: share under 2 degrees and 0.5 m", metrics[f"{variant}/recall"], goal, note=note)


if __name__ == "__main__":
    main()
