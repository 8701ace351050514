"""Train atlas-small on simulated rooms. Score it on unseen ones, and beside stereo on a real scene.

Usage: python benchmarks/atlas.py [RUN [training flags]]. Repeating the command continues the run.
"""

import json
import sys
from pathlib import Path

from harness import DATA, hardware, report, run_command

from voxloom.engine.metrics_logger import read_records

REAL = DATA / "scenes" / "hololens_000"


def metrics(*words: object) -> dict[str, float]:
    return json.loads(run_command(*words, "--json")[0])["metrics"]


def main() -> None:
    run = Path(sys.argv[1] if sys.argv[1:] else "runs/benchmark-atlas-small")
    _, seconds, _ = run_command("train", "atlas-small", "--data", "simulated", "--out", run, *sys.argv[2:])
    last = read_records(run)[-1]
    print(f"{hardware()}; atlas-small, {last['step']} steps")
    report("minutes of training", last["seconds"] / 60, 90, at_most=True)
    report("  CPU minutes of this start", seconds / 60)
    unseen = metrics("evaluate", run, "--data", "simulated")
    report("unseen simulated rooms: F at 5 cm", unseen["f_score"], 0.5, note=f"{unseen['f_score_untrimmed']:.3f} whole")
    report("  vertex mIoU", unseen["miou"], 0.5)
    if REAL.is_dir():
        for name, flags in (("Atlas", ["--model", run]), ("stereo", ["--no-depth"])):
            real = metrics("reconstruct", REAL, *flags, "--score", "--out", run / f"{name}.ply")
            report(f"{REAL.name}: F at 5 cm of {name}", real["f_score"], note=f"{real['f_score_untrimmed']:.3f} whole")


if __name__ == "__main__":
    main()
