"""Train `sarnet-small` on SemanticKITTI with its default schedule, and score it on sequence 08.

Usage: python benchmarks/sarnet.py [RUN [TRAINING FLAGS]]. It takes about 20 CPU minutes. Repeating the command
continues the run. With --tiny alone, a very small network takes a few steps on simulated streets.
"""

import json
import sys
import tempfile
from pathlib import Path

from harness import DATA, hardware, report, run_command

from voxloom.engine.metrics_logger import read_records

_PAIRS = {"clean": 100, "jitter": 20, "crop": 20, "poses": 20}
_TINY = (
    "--model.stages 8,8 --model.blocks 16 --model.width 16 --model.keypoints 64 --protocol.points 256 "
    "--validation-pairs 1 --steps 2"
)


def train_and_score(run: Path, dataset: str, flags: list[str], modes: dict[str, int]) -> None:
    data = ["--data", dataset]
    # The last step's weights are scored, so that sequence 08 chooses nothing.
    _, seconds, _ = run_command("train", "sarnet-small", *data, "--out", run, "--best.metric", "none", *flags)
    last = read_records(run)[-1]
    print(f"{hardware()}; sarnet-small, {last['step']} steps")
    note = f"{seconds / 60:.1f} CPU minutes this start"
    report("minutes of training", last["seconds"] / 60, 60, at_most=True, note=note)
    for mode, pairs in modes.items():
        scoring = ["--mode", mode, "--pairs", pairs, "--csv", run / f"{mode}.csv", "--json"]
        metrics = json.loads(run_command("evaluate", run, *data, *scoring)[0])["metrics"]
        for variant in ("predicted", "predicted_refined", "given", "given_refined"):
            degrees, metres = (metrics[f"{variant}/{name}"] for name in ("rotation_degrees", "translation_metres"))
            goal = 0.8 if (mode, variant) == ("clean", "predicted") else None
            note = f"{pairs} pairs; mean error {degrees:.2f} degrees, {metres:.2f} m"
            report(f"{mode}, {variant}: share under 2 degrees and 0.5 m", metrics[f"{variant}/recall"], goal, note=note)
            assert goal is None or degrees < 20, "doing nothing is off by about 45 degrees"
        assert len((run / f"{mode}.csv").read_text().splitlines()) == 1 + 4 * pairs


def main() -> None:
    if sys.argv[1:] == ["--tiny"]:
        with tempfile.TemporaryDirectory() as folder:
            train_and_score(Path(folder) / "run", "simulated:2", _TINY.split(), {"clean": 2})
    else:
        run = Path(sys.argv[1] if sys.argv[1:] else "runs/benchmark-sarnet-small")
        train_and_score(run, str(DATA / "semantickitti"), sys.argv[2:], _PAIRS)


if __name__ == "__main__":
    main()
