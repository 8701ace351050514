"""Train atlas-small on simulated rooms. Score it on unseen ones, and beside stereo on a real scene.

Usage: python benchmarks/atlas.py [RUN [training flags]]. Repeating the command continues the run.
"""

import json
import subprocess
import sys
from pathlib import Path

from harness import DATA, hardware, report

from voxloom.engine.journal import read_records

VOXLOOM = [sys.executable, "-m", "voxloom"]
REAL = DATA / "scenes" / "hololens_000"


def metrics(*words: object) -> dict[str, float]:
    return json.loads(subprocess.check_output([*VOXLOOM, *map(str, words), "--json"]))["metrics"]


def main() -> None:
    run = Path(sys.argv[1] if sys.argv[1:] else "runs/benchmark-atlas-small")
    training = ["train", "atlas-small", "--data", "simulated", "--out", str(run), *sys.argv[2:]]
    subprocess.run([*VOXLOOM, *training], check=True, stdout=sys.stderr)
    last = read_records(run)[-1]
    print(f"{hardware()}; atlas-small, {last['step']} steps")
    report("minutes of training", last["seconds"] / 60, 90, at_most=True)
    unseen = metrics("evaluate", run, "--data", "simulated")
    report("unseen simulated rooms: F at 5 cm", unseen["f_score"], 0.5, note=f"{unseen['f_score_untrimmed']:.3f} whole")
    report("  vertex mIoU", unseen["miou"], 0.5)
    if REAL.is_dir():
        stereo = metrics("reconstruct", REAL, "--no-depth", "--score", "--out", run / "stereo.ply")
        for name, real in (("Atlas", metrics("evaluate", run, "--data", REAL)), ("stereo", stereo)):
            report(f"{REAL.name}: F at 5 cm of {name}", real["f_score"], note=f"{real['f_score_untrimmed']:.3f} whole")


if __name__ == "__main__":
    main()
