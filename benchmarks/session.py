"""Labelling sessions. A simulated person gives each region its commonest true class, or skips one that has none.

    python benchmarks/session.py aerial    100 answers on four tiles of a town, then 500 steps, scored on two others
    python benchmarks/session.py clicks    1,000 answers on SemanticKITTI, beside random choice and every label
    python benchmarks/session.py latency   from an answer to the next question, while a network trains

Repeating a command continues it. Every score is that of a last step, which nothing chose. Skips count as answers.
"""

import argparse
import json
import shutil
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
from aerial import CLASSES, ious, merged, read_folder, smrf, text, unclassified
from harness import DATA, arguments_of, hardware, report, run_command
from segmentation import common_iou

import voxloom
from voxloom.datasets.segmentation.semantickitti import CLASSES as STREET_CLASSES
from voxloom.datasets.segmentation.semantickitti import read_scan
from voxloom.datasets.simulated.aerial import UNSEEN_SEED, simulated_survey
from voxloom.label import Session

TINY = ["--crop", 500, "--batch-size", 1]
NAMES = {number: name for name, number in CLASSES.items()}


def play(session: Session, truth: Callable[[Path], np.ndarray], count: int) -> list[float]:
    """Answer until the session has so many. Returns the seconds from each answer to the next question."""
    seconds, region, done = [], session.next(), session.progress()
    for _ in range(count - done.answers - done.skips):
        assert region is not None
        true = truth(region.scan)[region.rows]
        true, started = true[np.isin(true, list(session.classes))], time.perf_counter()
        if len(true):
            session.answer(region, int(np.bincount(true).argmax()))
        else:
            session.skip(region)
        region = session.next()
        seconds.append(time.perf_counter() - started)
    return seconds


def write_pool(folder: Path, tiles: Mapping[str, voxloom.PointCloud]) -> Callable[[Path], np.ndarray]:
    """The tiles without their classes. Returns what tells those."""
    for name, tile in tiles.items():
        if not (folder / f"{name}.laz").exists():
            voxloom.write_points(folder / f"{name}.laz", unclassified(tile))
    truth = {name: merged(tile.fields["classification"]) for name, tile in tiles.items()}
    return lambda scan: truth[scan.stem]


def simulated_tiles(count: int) -> dict[str, voxloom.PointCloud]:
    return {str(index): simulated_survey(UNSEEN_SEED + index, "suburb", 2, 80) for index in range(count)}


def aerial(arguments: argparse.Namespace) -> None:
    tiles = simulated_tiles(2) if arguments.tiny else read_folder("aerial-open", "fr_montpellier*")
    names, answers = list(tiles), 20 if arguments.tiny else 100
    pool, scored = (names[:1], names[1:]) if arguments.tiny else (names[:4], names[4:])
    truth = write_pool(arguments.out / "aerial/pool", {name: tiles[name] for name in pool})

    def score(predict: Callable[[voxloom.PointCloud], np.ndarray]) -> np.ndarray:
        true = np.concatenate([tiles[name].fields["classification"] for name in scored])
        return ious(true, np.concatenate([predict(unclassified(tiles[name])) for name in scored]))

    for seed in map(int, arguments.seeds.split(",")):
        out = arguments.out / f"aerial/seed{seed}"
        with Session(arguments.out / "aerial/pool", out / "labels", classes=NAMES, seed=seed) as session:
            play(session, truth, answers)
            guessed = [session.predictions(scan, np.arange(len(truth(scan))))[0] for scan in session.scans]
            own = ious(np.concatenate(list(map(truth, session.scans))), np.concatenate(guessed))
            assert (done := session.progress()).answers + done.skips == answers and own[0] > 0.7, own
        report(f"seed {seed}: the session's guesses for its own tiles", np.nanmean(own), note=text(own))
        steps = arguments.steps or 500
        run, flags = out / f"run-{steps}", TINY if arguments.tiny else []
        run_command("train", "minkunet-small", "--data", out / "labels", "--steps", steps, "--out", run, *flags)
        model = voxloom.load(run)
        scores = score(lambda tile, model=model: model.classes.to_ids(model.predict(tile), 0))
        report(f"  {answers} answers, {steps} steps, other tiles", np.nanmean(scores), 0.9, note=text(scores))
    report("all ground", np.nanmean(score(lambda tile: np.full(len(tile), CLASSES["ground"]))))
    if shutil.which("pdal") and not arguments.tiny:
        with tempfile.TemporaryDirectory() as folder:
            scores = score(lambda tile: smrf(tile, Path(folder)))
        report("SMRF, with split pulses as vegetation", np.nanmean(scores), note=text(scores))


def clicks(arguments: argparse.Namespace) -> None:
    steps, out = arguments.steps or 3000, arguments.out / arguments.preset
    flags = ["--data", DATA / "semantickitti", "--batch-size", arguments.batch_size]
    flags = ["--data", "simulated:1", "--voxel-size", 0.8, *TINY] if arguments.tiny else flags
    flags += ["--clicks", f"{arguments.clicks},", "--strategy", arguments.strategies, "--seed", arguments.seeds]
    flags += ["--steps", steps, "--out", out / f"clicks-{steps}x{arguments.batch_size}", "--json"]
    scores: dict[str, list[float]] = {}
    for name, run in json.loads(run_command("label", "simulate", arguments.preset, *flags)[0])["runs"].items():
        assert run["steps"] == steps
        scores.setdefault(name.rpartition("-")[0], []).append(common_iou(run["metrics"]))
    for name, by_seed in scores.items():
        note = f"by seed: {', '.join(f'{score:.3f}' for score in by_seed)}"
        report(f"{name}, {steps} steps", float(np.mean(by_seed)), note=note)
    most = max(map(int, arguments.clicks.split(",")))
    if (ours := scores.get(f"session-{most}")) and "supervised" in scores:
        report("the session over every label", np.mean(ours) / max(np.mean(scores["supervised"]), 1e-9), 0.9)


def latency(arguments: argparse.Namespace) -> None:
    """It takes the time on the clock, so the machine should be otherwise idle."""
    pool, classes = DATA / "semantickitti", dict(zip(STREET_CLASSES.ids, STREET_CLASSES.names, strict=True))
    truths: dict[Path, np.ndarray] = {}

    def truth(scan: Path) -> np.ndarray:
        if scan not in truths:
            truths[scan] = STREET_CLASSES.to_ids(read_scan(scan).labels, 0).astype(np.int16)
        return truths[scan]

    tell, before, timed = truth, int(arguments.clicks.split(",")[-1]) - 100, 100
    if arguments.tiny:
        pool, classes, before, timed = arguments.out / "latency", NAMES, 10, 3
        tell = write_pool(pool, simulated_tiles(1))
    with tempfile.TemporaryDirectory() as folder, Session(pool, folder, classes=classes) as session:
        early = play(session, tell, before)
        session.train(100_000)
        while not arguments.tiny and (status := session.training()) and not status.step:
            assert status.state == "running", status.message
            time.sleep(0.5)
        seconds = play(session, tell, before + timed)
        status = session.training()
        assert status and status.state == "running"
    report(f"median seconds for the first {before} answers", float(np.median(early)))
    note = f"the slowest took {max(seconds):.2f}"
    report(
        f"median seconds for the next {timed}, while training", float(np.median(seconds)), 0.2, at_most=True, note=note
    )


def main() -> None:
    parts = {"aerial": aerial, "clicks": clicks, "latency": latency}
    parser = arguments_of(__doc__)
    parser.add_argument("which", choices=parts, nargs="?", help="by default, all")
    parser.add_argument("--out", type=Path, default=Path("runs/benchmark-session"))
    parser.add_argument("--steps", type=int, help="default: 500 for aerial, and 3,000 for clicks")
    parser.add_argument("--preset", default="minkunet-small", help="for clicks")
    parser.add_argument("--batch-size", type=int, default=4, help="for clicks")
    parser.add_argument("--clicks", default="1000", metavar="N[,...]")
    parser.add_argument("--strategies", default="session,random-regions,random-points,supervised", help="for clicks")
    parser.add_argument("--seeds", default="0,1,2")
    arguments = parser.parse_args()
    print(hardware())
    if arguments.tiny:
        arguments.seeds, arguments.clicks, arguments.strategies = "0", "20", "session,supervised"
        arguments.steps = 2
        arguments.out /= "tiny"
    for name, part in parts.items():
        if arguments.which in (name, None):
            part(arguments)


if __name__ == "__main__":
    main()
