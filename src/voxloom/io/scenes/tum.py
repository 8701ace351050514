"""The TUM RGB-D layout: lists of images and a trajectory, each with its own timestamps."""

import re
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation, Slerp

from voxloom.errors import InputError
from voxloom.geometry.poses import pose_of
from voxloom.io.files import child
from voxloom.io.scenes.folders import find_lenses
from voxloom.io.scenes.intrinsics import stated_depth_scale
from voxloom.io.scenes.lens import Lens
from voxloom.io.scenes.listing import Entry, Listing
from voxloom.io.scenes.pose_files import read_poses
from voxloom.io.scenes.settings import SceneSettings
from voxloom.io.text.numbers import read_text

_LENSES = {
    "1": Lens(517.3, 516.5, 318.6, 255.3, (640, 480)),
    "2": Lens(520.9, 521.0, 325.1, 249.7, (640, 480)),
    "3": Lens(535.4, 539.2, 320.1, 247.6, (640, 480)),
}
_MOST_SECONDS_APART = 0.04
_LONGEST_GAP = 0.25


def is_tum(folder: Path) -> bool:
    return bool(child(folder, "groundtruth.txt") and child(folder, "rgb.txt", "depth.txt"))


def list_tum(folder: Path, settings: SceneSettings) -> Listing:
    lists = [child(folder, name) for name in ("rgb.txt", "depth.txt", "groundtruth.txt")]
    colors, depths = (_read_list(path) if path else [] for path in lists[:2])
    assert lists[2] is not None
    trajectory = _Trajectory(lists[2], settings)
    lens, depth_lens = find_lenses(folder, settings)
    clues = " ".join([folder.resolve().name, *(read_text(path)[:300] for path in lists if path)])
    if lens is None and (sensor := re.search(r"(?:freiburg|(?<![a-z])fr)([123])(?!\d)", clues.lower())):
        lens = _LENSES[sensor[1]]
    depth_times = np.array([time for time, _ in depths])
    entries = []
    for time, path in colors or depths:
        first = max(int(np.searchsorted(depth_times, time)) - 1, 0)
        near = [each for each in depths[first : first + 2] if abs(each[0] - time) <= _MOST_SECONDS_APART]
        depth_time, depth = min(near, key=lambda each: abs(each[0] - time)) if near else (time, None)
        pose, depth_pose = trajectory.at(time), trajectory.at(depth_time)
        entries.append(Entry(path.name, pose, lens, path if colors else None, depth, None, depth_lens, depth_pose))
    scale = settings.depth_scale or stated_depth_scale(folder) or 5000.0
    return Listing("TUM RGB-D", entries, depth_scale=scale, up="+z" if lens in _LENSES.values() else None)


def _read_list(path: Path) -> list[tuple[float, Path]]:
    found = []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if line.strip() and not line.lstrip().startswith("#"):
            try:
                time, name = re.split(r"[\s,;]+", line.strip(), maxsplit=1)
                found.append((float(time), path.parent / name.replace("\\", "/")))
            except ValueError:
                raise InputError(f"Line {number} of {path} is not `timestamp filename`. Correct it.") from None
    return sorted(found)


class _Trajectory:
    def __init__(self, path: Path, settings: SceneSettings) -> None:
        found = read_poses(path, settings)
        if not found.stamps:
            raise InputError(f"{path} must hold lines of `timestamp tx ty tz qx qy qz qw`. Export it again.")
        order = np.argsort(found.stamps, kind="stable")
        self.times, self.poses = np.array(found.stamps)[order], np.array(found.matrices)[order]

    def at(self, time: float) -> np.ndarray | None:
        """The pose between its neighbours in time, or None where tracking was lost."""
        after = int(np.searchsorted(self.times, time))
        around = [max(after - 1, 0), min(after, len(self.times) - 1)]
        (start, end), poses = self.times[around], self.poses[around]
        if not (0 < end - start <= _LONGEST_GAP and np.isfinite(poses).all()):
            gaps = [abs(time - start), abs(time - end)]
            return poses[int(np.argmin(gaps))] if min(gaps) <= _MOST_SECONDS_APART else None
        rotation = Slerp([start, end], Rotation.from_matrix(poses[:, :3, :3]))(time).as_matrix()
        return pose_of(rotation, [np.interp(time, [start, end], axis) for axis in poses[:, :3, 3].T])
