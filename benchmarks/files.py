"""Reading speed against Open3D; and, with --model, a model of LiDAR sweeps on 2 and 20 million points of them.

    python benchmarks/files.py [--out DIR] [--model RUN] [--tiny]

Times are CPU times on one thread.
"""

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import time

import numpy as np
from harness import DATA, arguments_of, best_times, hardware, lidar_sweep, report, run_command

import voxloom


class Size(NamedTuple):
    sweeps: int = 8
    points: tuple[int, ...] = (2_000_000, 20_000_000)
    tile_voxels: int = 100_000


def read(out: Path, size: Size) -> None:
    import open3d

    paths = sorted(DATA.glob("semantickitti/sequences/00/velodyne/*.bin"))[: size.sweeps]
    rows = np.concatenate([lidar_sweep(False, path) for path in paths]) if size.sweeps else lidar_sweep(True)
    xyz, grey = rows[:, :3].astype(float), rows[:, 3]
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


def places(count: int, spacing: np.ndarray) -> Iterator[np.ndarray]:
    """Offsets that fill a square."""
    across = math.ceil(math.sqrt(count * spacing[1] / spacing[0]))
    return (np.array([index % across, index // across]) * spacing for index in range(count))


def write_sweeps(path: Path, count: int) -> None:
    """Real sweeps side by side, in KITTI's format."""
    files = sorted(DATA.glob("semantickitti/sequences/*/velodyne/*.bin"))
    with path.open("wb") as out:
        for index, offset in enumerate(places(count // 120_000 + 1, np.array([80, 80]))):
            rows = np.fromfile(files[index % len(files)], "<f4").reshape(-1, 4)
            rows[:, :2] += offset
            out.write(rows[: max(count - out.tell() // 16, 0)].tobytes())


def big(out: Path, size: Size, model: Path) -> None:
    source, result, seconds = "big.bin", "big.ply", []
    for count in size.points:
        write_sweeps(out / source, count)
        text, spent, peak = run_command("segment", model, out / source, "--out", out / result)
        classes = [int(each.replace(",", "")) for each in re.findall(r"^ *\d+ +([\d,]+)  ", text, re.MULTILINE)]
        assert sum(classes) > 0.99 * count
        seconds.append(spent)
        note = f"{spent:.1f} s, {sum(classes):,} points, commonest class {max(classes) / sum(classes):.0%}"
        report(f"segment {source}: peak GB", peak, 4, at_most=True, note=note)
        if count == size.points[0]:
            agreement(model, out / source, size.tile_voxels)
    report(
        f"time for {size.points[-1]:,} points over that for {size.points[0]:,}",
        seconds[-1] / seconds[0],
        12,
        at_most=True,
    )
    for name in (source, result):
        (out / name).unlink()


def agreement(run: Path, path: Path, tile_voxels: int) -> None:
    """Tiles smaller than the default have more edge, so this is the harder case."""
    model, cloud, passes = voxloom.load(run), voxloom.read_points(path), []
    whole = model.predict(cloud, tile_voxels=len(cloud))
    model.network.register_forward_hook(lambda *_: passes.append(None))
    same = (model.predict(cloud, tile_voxels=tile_voxels) == whole).mean()
    assert len(passes) > 2
    report(f"{len(cloud):,} points in {len(passes)} tiles: share as in one pass", same, 0.99, note=f"{same:.5f}")


if __name__ == "__main__":
    parser = arguments_of(__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/benchmark-files"))
    parser.add_argument("--model", type=Path)
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    print(hardware())
    read(arguments.out, Size(sweeps=0) if arguments.tiny else Size())
    if arguments.model:
        big(arguments.out, Size(), arguments.model)
