"""Reading speed against Open3D, training on one aerial tile, and segmenting 20 million points.

    python benchmarks/files.py [read] [aerial] [big] [--out DIR] [--model RUN]

`big` uses the model that `aerial` leaves in --out, on copies of its tile. With --model, a model of LiDAR sweeps, it
uses copies of the SemanticKITTI scans instead. Times are CPU times on one thread.
"""

import argparse
import json
import math
import os
from collections.abc import Iterator
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import time

import laspy
import numpy as np
from harness import DATA, best_times, hardware, report, run_command

import voxloom

TILE = DATA / "aerial/870000_6618000.subset.50mx100m.las"
SIZES = (2_000_000, 20_000_000)


def read(out: Path) -> None:
    import open3d

    sweeps = [voxloom.read_points(path) for path in sorted(DATA.glob("semantickitti/sequences/00/velodyne/*.bin"))[:8]]
    xyz, grey = np.concatenate([s.xyz for s in sweeps]), np.concatenate([s.fields["intensity"] for s in sweeps])
    cloud = open3d.geometry.PointCloud(open3d.utility.Vector3dVector(xyz))
    cloud.colors = open3d.utility.Vector3dVector(grey[:, None].astype(float) ** [0.5, 1, 2])
    for name, compressed in (("binary.ply", False), ("binary.pcd", False), ("compressed.pcd", True)):
        path = str(out / name)
        open3d.io.write_point_cloud(path, cloud, compressed=compressed)
        readers = {
            "voxloom": voxloom.read_points,
            "legacy": open3d.io.read_point_cloud,
            "tensor": open3d.t.io.read_point_cloud,
        }
        ours, theirs = voxloom.read_points(path), open3d.io.read_point_cloud(path)
        np.testing.assert_array_equal(ours.xyz, theirs.points)
        np.testing.assert_allclose(ours.colors, theirs.colors, atol=1e-6)
        calls = {key: lambda reader=reader, path=path: reader(path) for key, reader in readers.items()}
        times = best_times(calls, repeats=3, clock=time.process_time)
        note = ", ".join(f"{key} {1000 * seconds:.0f} ms" for key, seconds in times.items())
        ratio = min(times["legacy"], times["tensor"]) / times["voxloom"]
        report(f"{name}, {len(xyz):,} points: Open3D's best time over ours", ratio, 1, note=note)


def aerial(out: Path) -> None:
    flags = ["--steps", 200, "--batch-size", 2, "--crop", 4000]
    _, seconds, _ = run_command("train", "minkunet-small", "--data", TILE, "--out", out / "aerial", *flags)
    scores = json.loads(run_command("evaluate", out / "aerial", "--data", TILE, "--json")[0])
    for name, value in scores["metrics"].items():
        report(f"held-out strip of {scores['points']:,} points: {name}", value)
    run_command("segment", out / "aerial", TILE, "--out", out / "labelled.las")
    old, new = laspy.read(TILE), laspy.read(out / "labelled.las")
    np.testing.assert_array_equal(new.xyz, old.xyz)
    np.testing.assert_array_equal(new["original_classification"], old.classification)
    np.testing.assert_array_equal(new.classification, new["prediction_id"])
    report("training, in CPU seconds", seconds)


def places(count: int, spacing: np.ndarray) -> Iterator[np.ndarray]:
    """Offsets that fill a square."""
    across = math.ceil(math.sqrt(count * spacing[1] / spacing[0]))
    return (np.array([index % across, index // across]) * spacing for index in range(count))


def write_survey(path: Path, count: int) -> None:
    """Copies of the aerial tile side by side, with all its fields."""
    tile = laspy.read(TILE)
    with laspy.open(path, "w", header=tile.header) as writer:
        for index, (x, y) in enumerate(places(-(-count // len(tile)), np.array([np.ptp(tile.X), np.ptp(tile.Y)]))):
            part = tile.points[: count - index * len(tile)].copy()
            part.array["X"] += x
            part.array["Y"] += y
            writer.write_points(part)


def write_sweeps(path: Path, count: int) -> None:
    """Real sweeps side by side, in KITTI's format."""
    files = sorted(DATA.glob("semantickitti/sequences/*/velodyne/*.bin"))
    with path.open("wb") as out:
        for index, offset in enumerate(places(count // 120_000 + 1, np.array([80, 80]))):
            rows = np.fromfile(files[index % len(files)], "<f4").reshape(-1, 4)
            rows[:, :2] += offset
            out.write(rows[: max(count - out.tell() // 16, 0)].tobytes())


def big(out: Path, model: Path | None) -> None:
    write, source, result = (write_sweeps, "big.bin", "big.ply") if model else (write_survey, "big.las", "out.las")
    model, seconds = model or out / "aerial", []
    for count in SIZES:
        write(out / source, count)
        text, spent, peak = run_command("segment", model, out / source, "--out", out / result)
        classes = [int(line.split()[1].replace(",", "")) for line in text.splitlines()[:-1]]
        assert sum(classes) > 0.99 * count
        seconds.append(spent)
        note = f"{spent:.1f} s, {sum(classes):,} points, commonest class {max(classes) / sum(classes):.0%}"
        report(f"segment {source}: peak GB", peak, 4, at_most=True, note=note)
        if count == SIZES[0]:
            agreement(model, out / source)
    report("time for 20 million points over that for 2 million", seconds[1] / seconds[0], 12, at_most=True)
    for name in (source, result):
        (out / name).unlink()


def agreement(run: Path, path: Path) -> None:
    """Tiles smaller than the default have more edge, so this is the harder case."""
    model, cloud, passes = voxloom.load(run), voxloom.read_points(path), []
    whole = model.predict(cloud, tile_voxels=len(cloud))
    model.network.register_forward_hook(lambda *_: passes.append(None))
    same = (model.predict(cloud, tile_voxels=100_000) == whole).mean()
    assert len(passes) > 2
    report(f"2 million points in {len(passes)} tiles: share as in one pass", same, 0.99, note=f"{same:.5f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["read", "aerial", "big"])
    parser.add_argument("--out", type=Path, default=Path("runs/benchmark-files"))
    parser.add_argument("--model", type=Path)
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    print(hardware())
    for part in arguments.parts:
        {"read": read, "aerial": aerial, "big": lambda out: big(out, arguments.model)}[part](arguments.out)
