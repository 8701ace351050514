"""Where a sweep was taken, so that labels can be carried to the sweeps near it."""

import functools
import hashlib
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

import numpy as np

from voxloom.datasets.labelled import ScanPose
from voxloom.errors import InputError
from voxloom.io.text.poses import has_lidar_poses, read_lidar_poses

_log = logging.getLogger(__name__)

_NEARBY = 2
_NEAR = (1.0, 20.0)
"""Metres."""

Key = TypeVar("Key")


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


def nearby_scans(pose: ScanPose, others: Mapping[Key, ScanPose]) -> list[Key]:
    """The few that see most of the same things, though not from the very same place."""
    place = pose.world_from_scan[:3, 3]
    gaps = {key: np.linalg.norm(each.world_from_scan[:3, 3] - place) for key, each in others.items()}
    near = [key for key, each in others.items() if each.frame == pose.frame and _NEAR[0] < gaps[key] < _NEAR[1]]
    return sorted(near, key=gaps.__getitem__)[:_NEARBY]
