"""What `segment` costs beside its network: for one scan, and for each further one. And the stand-in's voxel generator.

Times are by the clock. Usage: OMP_NUM_THREADS=1 python benchmarks/startup.py [--tiny]
"""

import itertools
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from harness import arguments_of, best_times, hardware, lidar_sweep, report
from spconv.pytorch.utils import PointToVoxel

import voxloom
import voxloom.compat.spconv as stand_in

GRIDS = {
    "SECOND's voxels": ([0.05, 0.05, 0.1], [0, -40, -3, 70.4, 40, 1], 4, 40_000, 5),
    "PointPillars' pillars": ([0.16, 0.16, 4], [0, -39.68, -3, 69.12, 39.68, 1], 4, 40_000, 32),
}


def command(folder: Path, points: np.ndarray, tiny: bool) -> None:
    further, outputs = 1 if tiny else 20, (folder / f"out{index}" for index in itertools.count())
    (folder / "scans").mkdir()
    for index in range(further + 1):
        points.tofile(folder / "scans" / f"{index}.bin")
    run = voxloom.train("minkunet-small", "simulated:2", folder / "run", steps=1, crop=500)
    model, cloud = voxloom.load(run), voxloom.read_points(folder / "scans" / "0.bin")

    def segment(source: Path) -> Path:
        words = [sys.executable, "-m", "voxloom", "segment", run, source, "--out", out := next(outputs)]
        subprocess.run(words, check=True, capture_output=True)
        return out

    labelled = voxloom.read_points(segment(folder / "scans") / f"{further}.ply")
    assert (labelled.fields["prediction"] == model.predict(cloud)).all()
    if tiny:
        return
    calls = {
        "torch": lambda: subprocess.run([sys.executable, "-c", "import torch"], check=True),
        "one": lambda: segment(folder / "scans" / "0.bin"),
        "many": lambda: segment(folder / "scans"),
        "predict": lambda: [model.predict(cloud) for _ in range(5)],
    }
    seconds = best_times(calls, repeats=2)
    note = f"{seconds['one']:.2f} s and {seconds['torch']:.2f} s"
    report(
        "segment on one scan, against importing torch", seconds["one"] / seconds["torch"], 1.5, at_most=True, note=note
    )
    each, alone = (seconds["many"] - seconds["one"]) / further, seconds["predict"] / 5
    report(
        "each further scan, against predict", each / alone, 1.15, at_most=True, note=f"{each:.3f} s and {alone:.3f} s"
    )


def generators(points: torch.Tensor) -> None:
    for name, settings in GRIDS.items():
        ours, theirs = stand_in.utils.PointToVoxel(*settings), PointToVoxel(*settings)
        torch.testing.assert_close(ours(points), theirs(points), rtol=0, atol=0)
        seconds = best_times({"ours": lambda made=ours: made(points), "spconv": lambda made=theirs: made(points)})
        report(f"{name}, against spconv's generator", seconds["spconv"] / seconds["ours"], 1)


def main() -> None:
    tiny = arguments_of(__doc__).parse_args().tiny
    print(hardware())
    generators(torch.from_numpy(lidar_sweep(tiny)))
    with tempfile.TemporaryDirectory() as folder:
        command(Path(folder), lidar_sweep(tiny), tiny)


if __name__ == "__main__":
    main()
