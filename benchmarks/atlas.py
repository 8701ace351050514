"""Train atlas-small on simulated rooms. Score it on unseen ones, and beside stereo on a real scene.

Usage: python benchmarks/atlas.py [RUN [training flags]] | --tiny. Repeating the command continues the run.
"""

import json
import sys
import tempfile
from pathlib import Path

from harness import DATA, hardware, report, run_command

from voxloom.engine.metrics_logger import read_records

REAL = DATA / "scenes" / "hololens_000"
TINY = """--backbone-weights none --model.features 4 --model.widths 8,8,8,8 --model.encoder-blocks 0,0,0,1
    --model.decoder-blocks 0,0,1 --image-size 32,24 --frames 4 --voxel-size 0.25 --crop 16,16,16 --optimizer.lr 0.03
    --steps 60 --validation-scenes 0 --every.preview 0"""


def metrics(*words: object) -> dict[str, float]:
    return json.loads(run_command(*words, "--json")[0])["metrics"]


def train_and_score(run: Path, data: object, flags: list[str]) -> dict[str, float]:
    _, seconds, _ = run_command("train", "atlas-small", "--data", data, "--out", run, *flags)
    last = read_records(run)[-1]
    print(f"{hardware()}; atlas-small, {last['step']} steps")
    report("minutes of training", last["seconds"] / 60, 90, at_most=True)
    report("  CPU minutes of this start", seconds / 60)
    unseen = metrics("evaluate", run, "--data", data)
    report("unseen simulated rooms: F at 5 cm", unseen["f_score"], 0.5, note=f"{unseen['f_score_untrimmed']:.3f} whole")
    report("  vertex mIoU", unseen["miou"], 0.5)
    return unseen


def compare_with_stereo(run: Path, scene: Path) -> dict[str, dict[str, float]]:
    scores = {}
    for name, flags in (("Atlas", ["--model", run]), ("stereo", ["--no-depth"])):
        scores[name] = found = metrics("reconstruct", scene, *flags, "--score", "--out", run / f"{name}.ply")
        report(f"{scene.name}: F at 5 cm of {name}", found["f_score"], note=f"{found['f_score_untrimmed']:.3f} whole")
    return scores


def tiny(folder: Path) -> None:
    """A few frames of two rooms, one to learn and one to score."""
    from voxloom.datasets.simulated.rooms import Room
    from voxloom.io.scenes.write import write_scene

    run, rooms = folder / "run", folder / "rooms"
    write_scene(rooms / "train" / "room", Room(2, 64, 48)[:8])
    write_scene(rooms / "test" / "room", Room(1, 64, 96)[:8])
    unseen = train_and_score(run, rooms, [*TINY.split(), "--cache", str(folder / "cache")])
    first, *_, last = (record["tsdf_0"] for record in read_records(run) if record["phase"] == "train")
    assert last < 0.7 * first and unseen["coverage"] > 0.1, (first, last, unseen)
    scores = compare_with_stereo(run, rooms / "test" / "room")
    assert scores["stereo"]["f_score"] > 0.4, scores
    assert scores["Atlas"]["abs_rel"] == unseen["abs_rel"], "`reconstruct --score` and `evaluate` differ"


def main() -> None:
    if sys.argv[1:] == ["--tiny"]:
        with tempfile.TemporaryDirectory() as folder:
            return tiny(Path(folder))
    run = Path(sys.argv[1] if sys.argv[1:] else "runs/benchmark-atlas-small")
    train_and_score(run, "simulated", sys.argv[2:])
    if REAL.is_dir():
        compare_with_stereo(run, REAL)


if __name__ == "__main__":
    main()
