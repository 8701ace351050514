"""Train a small preset on SemanticKITTI with its default schedule, and score it on sequence 08.

Usage: python benchmarks/segmentation.py [PRESET [RUN]]. Repeating the command continues the run.
"""

import json
import resource
from collections.abc import Mapping
from pathlib import Path

from harness import DATA, arguments_of, hardware, report, run_command

from voxloom.engine.metrics_logger import read_records

COMMON = ("car", "road", "sidewalk", "building", "vegetation", "trunk", "terrain", "pole")
TINY = ("--steps", 2, "--crop", 500, "--batch-size", 1, "--voxel-size", 0.8)


def common_iou(metrics: Mapping[str, float]) -> float:
    return sum(metrics.get(f"iou/{name}", 0.0) for name in COMMON) / len(COMMON)


def last_validation(run: Path) -> dict[str, float]:
    return [record for record in read_records(run) if record["phase"] == "validation"][-1]


def main() -> None:
    parser = arguments_of(__doc__)
    parser.add_argument("preset", nargs="?", default="minkunet-small")
    parser.add_argument("run", nargs="?", type=Path)
    arguments = parser.parse_args()
    preset, run = arguments.preset, arguments.run or Path(f"runs/benchmark-{arguments.preset}")
    data = ["--data", "simulated:2" if arguments.tiny else DATA / "semantickitti"]
    run_command("train", preset, *data, "--out", run, *(TINY if arguments.tiny else ()))
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    best = json.loads(run_command("evaluate", run, *data, "--json")[0])["metrics"]
    # The model file is chosen on sequence 08, so the fair figure is that of the last step, which nothing chose.
    last = last_validation(run)
    assert best["miou"] >= last["miou"] - 1e-3, "the model file is not the best of the validations"
    print(f"{hardware()}; {preset}, {last['step']} steps")
    report("mean IoU of the eight common classes, last step", common_iou(last), 0.62)
    report("the same for model.safetensors", common_iou(best))
    for name in COMMON:
        report(f"  {name}", last.get(f"iou/{name}", 0.0))
    report("minutes", last["seconds"] / 60, note=f"{(usage.ru_utime + usage.ru_stime) / 60:.0f} CPU minutes this start")
    report("peak memory of this start, GB", usage.ru_maxrss / 1e6, 4, at_most=True)


if __name__ == "__main__":
    main()
