"""Where a sweep was taken, so that labels can be carried to the sweeps near it."""

import functools
import hashlib
import logging
from pathlib import Path

import numpy as np

from voxloom.datasets.labelled import ScanPose
from voxloom.errors import InputError
from voxloom.io.text.poses import has_lidar_poses, read_lidar_poses

_log = logging.getLogger(__name__)


def find_pose(scan: Path) -> ScanPose | None:
    """That of a scan in a KITTI sequence which has poses."""
    sequence = scan.parent.parent
    if scan.parent.name != "velodyne" or not scan.stem.isdecimal():
        return None
    frame, poses = _sequence_poses(sequence, max(each.stat().st_mtime_ns for each in (sequence, scan.parent)))
    return ScanPose(frame, poses[int(scan.stem)]) if int(scan.stem) < len(poses) else None


@functools.lru_cache(64)
def _sequence_poses(sequence: Path, stamp: int) -> tuple[str, np.ndarray]:
    poses = np.zeros((0, 4, 4))
    try:
        poses = read_lidar_poses(sequence) if has_lidar_poses(sequence) else poses
    except InputError as error:
        _log.warning("%s Labels are not carried between the scans of %s.", error, sequence)
    return hashlib.sha256(sequence.resolve().name.encode(errors="replace") + poses.tobytes()).hexdigest()[:16], poses
