"""`predict` in int8 and mixed precision against float32, on one thread: its speed, and the labels that it keeps.

    speed    the full MinkUNet and minkunet-small, with random weights, on one real sweep at 5 cm
    labels   a trained model on labelled clouds: by default the built-in `aerial`, on surveys that it has not seen
    threads  two threads against one, by the wall clock, which needs idle cores

Usage: python benchmarks/precision.py [speed] [labels] [threads] [--model MODEL --data PATH] [--tiny]
"""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from aerial import ious
from ceilings import ceiling
from harness import DATA, arguments_of, best_times, hardware, lidar_sweep, report
from networks import CLASSES, FULL, SMALL

import voxloom
from voxloom.datasets.labelled import Classes
from voxloom.datasets.simulated.aerial import UNSEEN_SEED, simulated_survey
from voxloom.models import evaluate
from voxloom.ops.runtime import keep_freed_memory, parallel_for, simd
from voxloom.segment.backbones.minkunet import NetworkSettings
from voxloom.segment.prediction.segmenter import Segmenter, network_for
from voxloom.segment.preprocessing import fit_preprocessing

GOALS = {"int8": 2.7 if simd.INT8_PRODUCT == "vnni" else 1.3, "mixed": 1.7 if simd.NATIVE_BFLOAT16 else 0.9}


def untrained(settings: NetworkSettings, cloud: voxloom.PointCloud, voxel_size: float) -> Segmenter:
    """Random weights with the batch statistics of the cloud, so that the deepest layers matter to the output."""
    preprocessing = fit_preprocessing([cloud], voxel_size, ("z", "range", "intensity"))
    classes = Classes(tuple(map(str, range(CLASSES))), tuple(range(CLASSES)), ((0, 0, 0),) * CLASSES)
    model = Segmenter(network_for(settings, preprocessing, classes), preprocessing, classes)
    for module in model.network.modules():
        if isinstance(module, torch.nn.BatchNorm1d):
            module.momentum = None
    model.predict(cloud.select(np.arange(min(len(cloud), 10_000))))
    model.network.eval()
    return model


def race(model: Segmenter, call: Callable[[], Any], repeats: int) -> tuple[dict[str, float], dict[str, Any]]:
    """The best CPU time and the answer of a call in each precision."""
    answers = {}

    def run(precision: str) -> None:
        model.precision = precision
        answers[precision] = call()

    calls = {precision: partial(run, precision) for precision in ("full", *GOALS)}
    return best_times(calls, repeats=repeats, clock=time.process_time), answers


def untrained_models(tiny: bool) -> tuple[voxloom.PointCloud, dict[str, Segmenter]]:
    sweep = lidar_sweep(tiny)
    cloud = voxloom.PointCloud(sweep[:, :3], fields={"intensity": sweep[:, 3]})
    sizes = {"minkunet-small": SMALL} if tiny else {"full MinkUNet": FULL, "minkunet-small": SMALL}
    return cloud, {name: untrained(settings, cloud, 0.5 if tiny else 0.05) for name, settings in sizes.items()}


def speed(options: Any) -> None:
    cloud, models = untrained_models(options.tiny)
    for name, model in models.items():
        times, labels = race(model, partial(model.predict, cloud), 1 if options.tiny else 3)
        for precision, goal in GOALS.items():
            kept = (labels[precision] == labels["full"]).mean()
            assert kept > 0.8, f"only {kept:.0%} of the labels are kept"  # Random weights leave many close calls.
            note = f"{times[precision]:.2f} s against {times['full']:.2f}; {kept:.1%} of its random labels kept"
            gain = times["full"] / times[precision]
            report(f"{name}, {precision}", gain, goal if "full" in name else None, note=note)


def labels(options: Any) -> None:
    if options.model:
        return labels_of_a_dataset(options.model, options.data)
    if options.tiny:
        clouds = [simulated_survey(UNSEEN_SEED, density=4, side=40)]
    else:
        clouds = [voxloom.read_points(path) for path in sorted((DATA / "aerial-other").glob("*.laz"))]
    model = voxloom.load("aerial", device="cpu")
    predict = partial(model.predict, metres_per_unit=1.0 if options.tiny else None)
    times, found = race(model, lambda: np.concatenate([predict(cloud) for cloud in clouds]), 1)
    truth = np.concatenate([cloud.fields["classification"] for cloud in clouds])
    numbers = np.array([*model.classes.ids, 0])
    scores = {precision: np.nanmean(ious(truth, numbers[each])) for precision, each in found.items()}
    for precision in GOALS:
        note = f"{times[precision]:.2f} s against {times['full']:.2f} for {len(truth):,} points"
        report(f"aerial, {precision}", times["full"] / times[precision], note=note)
        report_labels(f"aerial, {precision}", found[precision] == found["full"], scores[precision], scores["full"])


def labels_of_a_dataset(name: str, data: str) -> None:
    """Scores are those of `voxloom evaluate`, and labels are counted on the real sweeps of sequence 08."""
    clouds = [voxloom.read_points(path) for path in sorted(Path(data).glob("sequences/08/velodyne/*.bin"))]
    found, scores = {}, {}
    for precision in ("full", *GOALS):
        model = voxloom.load(name, device="cpu", precision=precision)
        found[precision] = np.concatenate([model.predict(cloud) for cloud in clouds])
        scores[precision] = evaluate(name, data, {}, device="cpu", precision=precision)["metrics"]["miou"]
    for precision in GOALS:
        report_labels(precision, found[precision] == found["full"], scores[precision], scores["full"])


def report_labels(title: str, same: np.ndarray, score: float, full_score: float) -> None:
    assert same.mean() > 0.9, f"only {same.mean():.0%} of the labels are kept"
    report(f"{title}, percent of labels kept", 100 * same.mean(), 99)
    note = f"{score:.4f} against {full_score:.4f}"
    report(f"{title}, change in mean IoU", abs(score - full_score), 0.005, at_most=True, note=note)


def threads(options: Any) -> None:
    cloud, models = untrained_models(options.tiny)
    spin = ceiling("float32", 500_000)[0]

    def spin_on(count: int) -> None:
        torch.set_num_threads(count)
        parallel_for(lambda start, stop: [spin() for _ in range(start, stop)], 160)

    times = best_times({count: partial(spin_on, count) for count in (2, 1)}, repeats=3)
    report("multiply-adds on registers alone, two threads", times[1] / times[2])
    for name, model in models.items():
        for precision in ("full", "int8"):
            model.precision, answers = precision, {}

            def run(count: int, model: Segmenter = model, answers: dict = answers) -> None:
                torch.set_num_threads(count)
                answers[count] = model.predict(cloud)

            times = best_times({count: partial(run, count) for count in (2, 1)}, repeats=1 if options.tiny else 3)
            assert (answers[1] == answers[2]).mean() > 0.9999, "the answers differ"
            note = f"{times[2]:.2f} s against {times[1]:.2f}"
            report(f"{name}, {precision}, two threads", times[1] / times[2], 1.7, note=note)


PARTS = {"speed": speed, "labels": labels, "threads": threads}


def main() -> None:
    parser = arguments_of(__doc__)
    parser.add_argument("parts", nargs="*", default=["speed", "labels"])
    parser.add_argument("--model", help="one of SemanticKITTI's sweeps, in place of aerial")
    parser.add_argument("--data", default=str(DATA / "semantickitti"))
    options = parser.parse_args()
    if not set(options.parts) <= set(PARTS):
        parser.error(f"the parts are {', '.join(PARTS)}")
    if not options.tiny:
        keep_freed_memory()
    torch.set_num_threads(1)
    print(f"{hardware()}; int8 by {simd.INT8_PRODUCT}; bfloat16 is {'native' if simd.NATIVE_BFLOAT16 else 'absent'}")
    for name in options.parts:
        torch.manual_seed(0)
        PARTS[name](options)


if __name__ == "__main__":
    main()
