"""Train small presets on SemanticKITTI, and score their last step on sequence 08, which chooses nothing.

Usage: python benchmarks/segmentation.py [PRESET...] [--minutes N] [--runs DIR]. Repeating the command continues the
runs. With --minutes, each schedule is fitted to that much CPU time; without, it is the preset's own.
"""

import contextlib
import json
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from harness import DATA, arguments_of, hardware, report, run_command

from voxloom.config import update
from voxloom.datasets.labelled import IGNORED, DatasetSettings, LabelledCloud, SegmentationData
from voxloom.datasets.segmentation.layouts import open_segmentation
from voxloom.engine.metrics_logger import read_records
from voxloom.engine.model_file import read_model
from voxloom.engine.run import train
from voxloom.metrics.confusion import class_metrics, confusion_matrix
from voxloom.models import evaluate
from voxloom.segment.preprocessing import height_above_ground
from voxloom.segment.presets import PRESETS

COMMON = ("car", "road", "sidewalk", "building", "vegetation", "trunk", "terrain", "pole")
TINY = ("--steps", 2, "--crop", 500, "--batch-size", 1, "--voxel-size", 0.8)
TIMED_STEPS = 20
SETUP_SECONDS = 15
"""Starting, reading the scans, the last validation and the report."""


def common_iou(metrics: Mapping[str, float]) -> float:
    return sum(metrics.get(f"iou/{name}", 0.0) for name in COMMON) / len(COMMON)


def last_validation(run: Path) -> dict[str, float]:
    return [record for record in read_records(run) if record["phase"] == "validation"][-1]


def seconds_a_step(preset: str, data: str) -> float:
    """The median CPU time of the first steps of a run that is then abandoned."""
    task, settings = PRESETS[preset]
    moments = []

    class Timed(task):
        def loss(self, *arguments: Any) -> Any:
            moments.append(time.process_time())
            if len(moments) > TIMED_STEPS:
                raise TimeoutError
            return super().loss(*arguments)

        def batches(self, cursor: Any) -> Any:
            return self.samples_of(self.data.train[::8])  # Each is read once, which a long run hardly notices.

    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(TimeoutError):
        train(Timed, update(settings, {"data": data}), folder)
        raise SystemExit("A signal stopped the timing.")
    return float(np.median(np.diff(moments)))


def trained(preset: str, data: str, run: Path, minutes: float | None, flags: Sequence[object]) -> dict[str, float]:
    """Train or continue a run. Returns its CPU seconds and its peak gigabytes, over the starts that ended."""
    ledger = run.with_suffix(".json")
    spent = json.loads(ledger.read_text()) if ledger.exists() else {"seconds": 0.0, "gigabytes": 0.0}
    if minutes and "steps" not in spent:
        spent["steps"] = max(1, int((60 * minutes - SETUP_SECONDS) / seconds_a_step(preset, data)))
        ledger.parent.mkdir(parents=True, exist_ok=True)
        ledger.write_text(json.dumps(spent))
    if not (run / "report.html").exists():
        length = ("--steps", spent["steps"]) if minutes else ()
        blind = ("--every.validate", 0, "--every.preview", 0)
        _, seconds, gigabytes = run_command("train", preset, "--data", data, "--out", run, *length, *blind, *flags)
        spent |= {"seconds": spent["seconds"] + seconds, "gigabytes": max(spent["gigabytes"], gigabytes)}
        ledger.write_text(json.dumps(spent))
    return spent


def bins_of(scan: LabelledCloud) -> np.ndarray:
    """(N,) each point's cell in a coarse table of its height above the ground, its range and its intensity."""
    xyz = np.nan_to_num(scan.cloud.xyz)
    height = np.digitize(height_above_ground(xyz, 3.2), [0.1, 0.2, 0.3, 0.5, 1, 1.5, 2.5])
    reach = np.digitize(np.hypot(*xyz[:, :2].T), [4, 6, 8, 11, 15, 20, 30])
    return 64 * height + 8 * reach + np.digitize(scan.cloud.fields["intensity"], np.linspace(0.05, 0.55, 7))


def report_baselines(data: SegmentationData) -> None:
    counts = np.zeros((512, len(data.classes)))
    for scan in (each.read() for each in data.train[::3]):
        known = scan.labels != IGNORED
        np.add.at(counts, (bins_of(scan)[known], scan.labels[known]), 1)
    scans = [each.read() for each in data.validation]
    truth, bins = np.concatenate([scan.labels for scan in scans]), np.concatenate([bins_of(scan) for scan in scans])
    guesses = {
        "the commonest class everywhere": np.full(len(bins), counts.sum(axis=0).argmax()),
        "no network: a table of height, range and intensity": counts.argmax(axis=1)[bins],
    }
    for name, guess in guesses.items():
        confusion = confusion_matrix(torch.from_numpy(truth), torch.from_numpy(guess), len(data.classes))
        report(name, common_iou(class_metrics(confusion, data.classes.names)))


def main() -> None:
    parser = arguments_of(__doc__)
    parser.add_argument("presets", nargs="*", default=["litept-small", "minkunet-small"])
    parser.add_argument("--minutes", type=float, help="of CPU time, for each preset")
    parser.add_argument("--runs", type=Path, default=Path("runs"), help="the folder that keeps the runs")
    parser.add_argument("--views", type=int, default=10, help="for the score with test-time augmentation")
    arguments = parser.parse_args()
    tiny, minutes = arguments.tiny, arguments.minutes
    data, views = ("simulated:2", 2) if tiny else (str(DATA / "semantickitti"), arguments.views)
    print(f"{hardware()}; mean IoU of the eight common classes")
    for preset in arguments.presets[: 1 if tiny else None]:
        run = arguments.runs / f"benchmark-{preset}-{f'{60 * minutes:.0f}s' if minutes else 'default'}"
        spent, last = trained(preset, data, run, minutes, TINY if tiny else ()), last_validation(run)
        cost = f"{last['step']} steps, {spent['seconds'] / 60:.1f} CPU minutes, {spent['gigabytes']:.1f} GB"
        report(f"{preset}, last step", common_iou(last), 0.68, note=cost)
        for name in COMMON:
            report(f"  {name}", last.get(f"iou/{name}", 0.0))
        assert read_model(run)[0]["step"] == last["step"], "the model file is not the last step's"
        averaged = evaluate(run, data, {"views": views})
        report(f"  with {views} views", common_iou(averaged["metrics"]))
    report_baselines(open_segmentation(data, DatasetSettings()))


if __name__ == "__main__":
    main()
