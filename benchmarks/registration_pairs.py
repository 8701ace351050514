"""The seeded pairs that every method in the registration benchmark gets.

Usage: python benchmarks/registration_pairs.py [--tiny] checks that each true pose puts its source on its target.
"""

import argparse
import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from harness import DATA
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

import voxloom
from voxloom.datasets.simulated.lidar import Lidar
from voxloom.datasets.simulated.street_pairs import street_pair
from voxloom.geometry.poses import move
from voxloom.io.text.poses import read_lidar_poses, read_pair_log, read_pose

SEQUENCES = DATA / "semantickitti" / "sequences"


@dataclass(frozen=True)
class Pair:
    name: str
    source: np.ndarray
    target: np.ndarray
    truth: np.ndarray | None
    """None for scans of different places."""
    degrees: float = 2.0
    metres: float = 0.5

    def errors(self, pose: np.ndarray) -> tuple[float, float]:
        if self.truth is None:
            return np.inf, np.inf
        angle = Rotation.from_matrix(self.truth[:3, :3].T @ pose[:3, :3]).magnitude()
        return float(np.degrees(angle)), float(np.linalg.norm(pose[:3, 3] - self.truth[:3, 3]))

    def solved_by(self, pose: np.ndarray) -> bool:
        degrees, metres = self.errors(pose)
        return degrees < self.degrees and metres < self.metres


@functools.cache
def points(path) -> np.ndarray:
    cloud = voxloom.read_points(path)
    return cloud.xyz[cloud.valid]


def scan(sequence: int, frame: int) -> np.ndarray:
    return points(SEQUENCES / f"{sequence:02d}" / "velodyne" / f"{frame:06d}.bin")


def sector(xyz: np.ndarray, start: float) -> np.ndarray:
    return xyz[(np.degrees(np.arctan2(xyz[:, 1], xyz[:, 0])) - start) % 360 < 180]


def displaced(xyz: np.ndarray, rng: np.random.Generator, tumble: bool, reach: float) -> tuple[np.ndarray, np.ndarray]:
    """The points after a random motion, and the pose that undoes it."""
    motion = np.eye(4)
    rotation = Rotation.random(rng=rng) if tumble else Rotation.from_euler("z", rng.uniform(0, 2 * np.pi))
    motion[:3, :3], motion[:2, 3] = rotation.as_matrix(), rng.uniform(-reach, reach, 2)
    return xyz @ motion[:3, :3].T + motion[:3, 3], np.linalg.inv(motion)


@functools.cache
def street(sequence: int, tiny: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Frames 9 and 0 of a sequence, or two simulated sweeps, and the pose from the first to the second."""
    if tiny:
        source, target, truth = street_pair(sequence, Lidar(beams=24, columns=400, max_range=40.0), apart=2.0)
        return source.cloud.xyz, target.cloud.xyz, truth
    poses = read_lidar_poses(SEQUENCES / f"{sequence:02d}")
    return scan(sequence, 9), scan(sequence, 0), np.linalg.inv(poses[0]) @ poses[9]


def street_pairs(kind: str, repeats: int, seed: int = 0, tiny: bool = False) -> Iterator[Pair]:
    """A pair of each street: `level`, `tumbled` or `cropped`."""
    for repeat, sequence in itertools.product(range(repeats), range(1 if tiny else 11)):
        rng = np.random.default_rng([seed, len(kind), ord(kind[0]), repeat, sequence])
        source, target, truth = street(sequence, tiny)
        if kind == "cropped":
            start = rng.uniform(0, 360)
            source, target = sector(source, start), sector(target, start + 120)
        source, undo = displaced(source, rng, kind == "tumbled", 10)
        yield Pair(f"{kind} {sequence:02d}.{repeat}", source, target, truth @ undo)


def different_places(seed: int = 0, tiny: bool = False) -> Iterator[Pair]:
    """Every two sequences, whole and cropped in turn."""
    for index, (first, second) in enumerate(itertools.combinations(range(2 if tiny else 11), 2)):
        rng = np.random.default_rng([seed, first, second])
        source, target = street(first, tiny)[0], street(second, tiny)[1]
        if (index + seed) % 2:
            source, target = sector(source, rng.uniform(0, 360)), sector(target, rng.uniform(0, 360))
        yield Pair(f"{first:02d} onto {second:02d}", displaced(source, rng, False, 10)[0], target, None)


def other_pairs(repeats: int, seed: int = 0) -> Iterator[Pair]:
    """A room, a small object and another LiDAR, from any rotation."""
    rooms, bunny, lidar = (DATA / "pairs" / name for name in ("3dmatch", "bunny", "small-gicp"))
    row = next(line.split() for line in (bunny / "bun.conf").read_text().splitlines() if "bun045" in line)
    turned = np.eye(4)
    turned[:3, :3], turned[:3, 3] = Rotation.from_quat(np.array(row[5:9], float)).as_matrix().T, row[2:5]
    listed = [
        (f"room {j} onto {i}", rooms / f"cloud_bin_{j}.ply", rooms / f"cloud_bin_{i}.ply", truth)
        for (i, j), truth in read_pair_log(rooms / "gt.log").items()
    ]
    listed.append(("bunny", bunny / "bun045.xyz", bunny / "bun000.xyz", turned))
    listed.append(("other LiDAR", lidar / "source.ply", lidar / "target.ply", read_pose(lidar / "T_target_source.txt")))
    for repeat, (name, source, target, truth) in itertools.product(range(repeats), listed):
        size = float(np.linalg.norm(np.ptp(points(target), axis=0)))
        moved, undo = displaced(points(source), np.random.default_rng([seed, repeat, len(name)]), True, 0)
        limits = (3.0, 0.1) if name.startswith("room") else (2.0, 0.01 * size)
        yield Pair(name, moved, points(target), truth @ undo, *limits)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true", help="a simulated street")
    tiny = parser.parse_args().tiny
    for kind in ("level", "tumbled", "cropped"):
        for pair in street_pairs(kind, 1, tiny=tiny):
            gaps = KDTree(pair.target).query(move(pair.truth, pair.source[::10]), distance_upper_bound=0.5)[0]
            overlap = np.isfinite(gaps).mean()
            print(f"{pair.name}: {overlap:.0%} of the source lies on the target")
            assert pair.solved_by(pair.truth) and not pair.solved_by(np.eye(4))
            assert not tiny or overlap > (0.1 if kind == "cropped" else 0.7)


if __name__ == "__main__":
    main()
