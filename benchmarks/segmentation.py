"""Train a small preset on SemanticKITTI with its default schedule, and score it on sequence 08.

Usage: python benchmarks/segmentation.py [PRESET [RUN]]. Repeating the command continues the run.
"""

import json
import resource
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from harness import DATA, hardware, report

from voxloom.engine.metrics_logger import read_records

COMMON = ("car", "road", "sidewalk", "building", "vegetation", "trunk", "terrain", "pole")


def common_iou(metrics: Mapping[str, float]) -> float:
    return sum(metrics[f"iou/{name}"] for name in COMMON) / len(COMMON)


def last_validation(run: Path) -> dict[str, float]:
    return [record for record in read_records(run) if record["phase"] == "validation"][-1]


def main() -> None:
    preset = sys.argv[1] if sys.argv[1:] else "minkunet-small"
    run = Path(sys.argv[2] if sys.argv[2:] else f"runs/benchmark-{preset}")
    voxloom, data = [sys.executable, "-m", "voxloom"], ["--data", str(DATA / "semantickitti")]
    subprocess.run([*voxloom, "train", preset, *data, "--out", str(run)], check=True, stdout=sys.stderr)
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    best = json.loads(subprocess.check_output([*voxloom, "evaluate", str(run), *data, "--json"]))["metrics"]
    # The model file is chosen on sequence 08, so the fair figure is that of the last step, which nothing chose.
    last = last_validation(run)
    print(f"{hardware()}; {preset}, {last['step']} steps")
    report("mean IoU of the eight common classes, last step", common_iou(last), 0.62)
    report("the same for model.safetensors", common_iou(best))
    for name in COMMON:
        report(f"  {name}", last[f"iou/{name}"])
    report("minutes", last["seconds"] / 60, note=f"{(usage.ru_utime + usage.ru_stime) / 60:.0f} CPU minutes this start")
    report("peak memory of this start, GB", usage.ru_maxrss / 1e6, 4, at_most=True)


if __name__ == "__main__":
    main()
