"""`voxloom map` on ten real scans, and on a simulated loop beside KISS-ICP.

Usage: python benchmarks/mapping.py [real|loop|speed|labels|laps|bags]... [--out DIR] [--model RUN] [--seed N] [--tiny]
Both systems get as many threads as torch has: with OMP_NUM_THREADS=1, CPU times are compared. Simulated scans are
kept under --out, and ten laps take 1.3 GB there.
"""

import argparse
import math
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from harness import DATA, hardware, report, run_command

import voxloom
from voxloom.datasets.simulated.drive import Drive
from voxloom.datasets.simulated.lidar import Lidar
from voxloom.geometry.poses import move
from voxloom.geometry.rigid import pose_errors
from voxloom.io.text.poses import read_kitti_poses, read_lidar_poses
from voxloom.mapping.demo import label_scores, trajectory_error
from voxloom.mapping.scans import Scans
from voxloom.mapping.trajectory import find_trajectory
from voxloom.segment.demo import train_on_streets

LAP = 300
CLOCK = time.process_time if torch.get_num_threads() == 1 else time.perf_counter


def drive_of(arguments: argparse.Namespace) -> Drive:
    return Drive(arguments.seed, LAP, lidar=Lidar(beams=24, columns=400, max_range=40.0) if arguments.tiny else None)


def simulated(arguments: argparse.Namespace, count: int) -> tuple[list[Path], np.ndarray]:
    """The files of a drive's first scans, and their true poses."""
    drive, folder = drive_of(arguments), arguments.out / f"drive-{arguments.seed}"
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{index:06d}.bin" for index in range(count)]
    for index, path in enumerate(paths):
        if not path.exists():
            cloud = drive[index].scan.cloud
            np.c_[cloud.xyz, cloud.fields["intensity"]].astype("<f4").tofile(folder / "partial")
            (folder / "partial").replace(path)
    return paths, np.linalg.inv(drive.pose(0)) @ np.array([drive.pose(index) for index in range(count)])


def command(paths: list[Path], out: Path) -> tuple[np.ndarray, float, float, int]:
    """The poses, seconds, peak gigabytes and map points of the whole command."""
    start = time.perf_counter()
    _, cpu_seconds, gigabytes = run_command("map", *paths, "--out", out)
    seconds = cpu_seconds if torch.get_num_threads() == 1 else time.perf_counter() - start
    return read_kitti_poses(out / "poses.txt"), seconds, gigabytes, len(voxloom.read_points(out / "map.ply"))


def kiss_icp(paths: list[Path]) -> np.ndarray:
    from kiss_icp.config import load_config
    from kiss_icp.kiss_icp import KissICP

    config = load_config(None)
    config.registration.max_num_threads, config.data.deskew = torch.get_num_threads(), False
    odometry, poses = KissICP(config), []
    for path in paths:
        odometry.register_frame(np.fromfile(path, "<f4").reshape(-1, 4)[:, :3].astype(np.float64), np.empty(0))
        poses.append(odometry.last_pose)
    return np.array(poses)


def real(arguments: argparse.Namespace) -> None:
    sequence = DATA / "semantickitti" / "sequences" / "00"
    paths, truth = sorted((sequence / "velodyne").glob("*.bin")), torch.from_numpy(read_lidar_poses(sequence)[-1])
    ours, theirs = (
        pose_errors(torch.from_numpy(poses[-1]), truth)
        for poses in (voxloom.mapping.build_map(paths).poses, kiss_icp(paths))
    )
    report("sequence 00: last pose off, metres", float(ours[1]), 0.1, at_most=True, note=f"KISS-ICP {theirs[1]:.3f}")
    note = f"KISS-ICP {theirs[0].rad2deg():.3f}"
    report("  degrees", float(ours[0].rad2deg()), 0.3, at_most=True, note=note)


def loop(arguments: argparse.Namespace) -> None:
    paths, truth = simulated(arguments, LAP)
    open_ = trajectory_error(voxloom.mapping.build_map(paths, loop_closure=False).poses, truth)
    poses = command(paths, arguments.out / "one-lap")[0]
    start = CLOCK()
    theirs, their_seconds = trajectory_error(kiss_icp(paths), truth), CLOCK() - start
    start = CLOCK()
    find_trajectory(Scans(paths))
    placing, ours = CLOCK() - start, trajectory_error(poses, truth)
    report("simulated loop: trajectory error, metres", ours, note=f"KISS-ICP {theirs:.3f}; no loop closure {open_:.3f}")
    report("  over KISS-ICP's", ours / theirs, 1, at_most=True)
    report("  over that without loop closure", ours / open_, 1, at_most=True)
    note = f"{placing:.1f} s against {their_seconds:.1f}"
    report("  time from files to poses, over KISS-ICP's odometry", placing / their_seconds, 1, at_most=True, note=note)


def speed(arguments: argparse.Namespace) -> None:
    """The whole command and KISS-ICP's odometry, in turns."""
    paths, truth = simulated(arguments, LAP)
    command(paths[:6], arguments.out / "six-scans")  # Any compiling is done now.
    ours, theirs = [], []
    for _ in range(arguments.repeats):
        poses, seconds, _, _ = command(paths, arguments.out / "one-lap")
        assert trajectory_error(poses, truth) < 0.1
        start = CLOCK()
        kiss_icp(paths)
        ours, theirs = [*ours, seconds], [*theirs, CLOCK() - start]
    note = f"{min(ours):.1f} s against {min(theirs):.1f}"
    report("time of the whole command, over KISS-ICP's odometry", min(ours) / min(theirs), 1, at_most=True, note=note)


def recorded(arguments: argparse.Namespace, count: int) -> tuple[Path, np.ndarray]:
    """A ROS 2 bag of the first lap's sweeps, round and round, as a moving sensor measures them; and the true poses."""
    from rosbags.rosbag2 import StoragePlugin, Writer
    from rosbags.typesys import Stores, get_typestore

    paths, poses = simulated(arguments, min(count, LAP))
    out, store, kind = arguments.out / f"bag-{arguments.seed}-{count}", get_typestore(Stores.LATEST), "PointCloud2"
    truth = poses[np.arange(count) % LAP]
    if (out / "metadata.yaml").exists():
        return out, truth
    message, field = (store.types[f"sensor_msgs/msg/{name}"] for name in (kind, "PointField"))
    fields = [field(name, 4 * n, 7, 1) for n, name in enumerate(("x", "y", "z", "intensity", "time"))]
    drive, sweeps = drive_of(arguments), []
    for index, path in enumerate(paths):
        points = np.fromfile(path, "<f4").reshape(-1, 4)
        steps = (np.arctan2(points[:, 1], points[:, 0]) / math.tau % 1 * 100).round().astype(int)
        seen_from = np.linalg.solve([drive.pose(index + step / 100) for step in range(101)], drive.pose(index))
        xyz = move(seen_from[steps], points[:, None, :3])[:, 0]
        sweeps.append(np.c_[xyz, points[:, 3], steps / 1000].astype("<f4"))
    shutil.rmtree(out, ignore_errors=True)
    with Writer(out, version=9, storage_plugin=StoragePlugin.MCAP) as writer:
        topic = writer.add_connection("/points", message.__msgtype__, typestore=store)
        for index in range(count):
            points, stamp = sweeps[index % LAP], 10**18 + index * 10**8
            time_ = store.types["builtin_interfaces/msg/Time"](*divmod(stamp, 10**9))
            header, data = store.types["std_msgs/msg/Header"](time_, "lidar"), points.view(np.uint8).ravel()
            cloud = message(header, 1, len(points), fields, False, 20, len(data), data, True)
            writer.write(topic, stamp, store.serialize_cdr(cloud, message.__msgtype__))
    return out, truth


def bags(arguments: argparse.Namespace) -> None:
    runs = []
    for count in (arguments.sweeps, 10 * arguments.sweeps):
        bag, truth = recorded(arguments, count)
        runs.append(command([bag], arguments.out / f"map-of-{bag.name}"))
        report(f"a bag of {count} raw sweeps: trajectory error, metres", trajectory_error(runs[-1][0], truth))
    report_growth("a bag ten times as long", *runs, goal=11)


def report_growth(name: str, one: tuple, ten: tuple, *, goal: float) -> None:
    report(f"{name}: time", ten[1] / one[1], goal, at_most=True, note=f"{ten[1]:.0f} s and {one[1]:.0f} s")
    report("  points in the map", ten[3] / one[3], note=f"{ten[3]:,} and {one[3]:,}")
    report("  peak memory", ten[2] / one[2], note=f"{ten[2]:.2f} GB and {one[2]:.2f} GB")


def labels(arguments: argparse.Namespace) -> None:
    model = voxloom.load(arguments.model) if arguments.model else train_on_streets(arguments.out / "streets", 300)
    paths, drive = simulated(arguments, LAP)[0], drive_of(arguments)
    found, sweeps = voxloom.mapping.build_map(paths, model=model), {n: drive[n] for n in range(5, LAP, 10)}
    single, voted = label_scores(found, model, sweeps)
    report("simulated loop: mIoU, voted less single-scan", voted - single, 0.001, note=f"{voted:.3f} and {single:.3f}")


def laps(arguments: argparse.Namespace) -> None:
    paths, truth = simulated(arguments, 10 * LAP)
    one, ten = command(paths[:LAP], arguments.out / "one-lap"), command(paths, arguments.out / "ten-laps")
    report_growth("ten laps over one", one, ten, goal=12)
    report("  trajectory error, metres", trajectory_error(ten[0], truth))


def tiny(arguments: argparse.Namespace) -> None:
    """The start of the loop, as a bag through the command, and as files through Python."""
    with tempfile.TemporaryDirectory() as folder:
        arguments.out = Path(folder)
        paths, truth = simulated(arguments, 6)
        poses, _, _, points = command([recorded(arguments, 6)[0]], arguments.out / "map")
        found = find_trajectory(Scans(paths))
    report("six simulated scans: trajectory error, metres", error := trajectory_error(poses, truth))
    assert error < 0.05 and points > 10_000 and set(found.statuses) == {"tracked"}
    np.testing.assert_allclose(found.poses, poses, atol=0.05)


def main() -> None:
    stages = {"real": real, "loop": loop, "speed": speed, "labels": labels, "laps": laps, "bags": bags}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("stages", nargs="*", help="by default, all")
    parser.add_argument("--out", type=Path, default=Path("runs/benchmark-mapping"))
    parser.add_argument("--model", help="labels: a model of simulated streets, such as `voxloom demo` trains")
    parser.add_argument("--seed", type=int, default=0, help="picks the streets")
    parser.add_argument("--repeats", type=int, default=3, help="speed: the best of so many turns counts")
    parser.add_argument("--sweeps", type=int, default=LAP, help="bags: the length of the shorter")
    parser.add_argument("--tiny", action="store_true", help="instead, check the answers on six scans, with no peer")
    arguments = parser.parse_args()
    if not set(arguments.stages) <= set(stages):
        parser.error(f"the stages are {', '.join(stages)}")
    print(f"{hardware()}; threads: {torch.get_num_threads()}")
    for stage in [tiny] if arguments.tiny else [stages[name] for name in arguments.stages or stages]:
        stage(arguments)


if __name__ == "__main__":
    main()
