"""The scans of a map, read one at a time and put in one unit."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from voxloom.config import require
from voxloom.geometry.cloud import PointCloud, as_cloud
from voxloom.io.fields import find_field
from voxloom.io.points import clouds_at, read_points
from voxloom.register.classical.sensor import FEWEST_POINTS, real_returns

_TIMES = ("t", "time", "times", "timestamp", "timestamps", "stamp", "stamps", "offset_time", "gps_time", "point_time")


@dataclass(frozen=True)
class InputScan:
    """A scan as it was read."""

    cloud: PointCloud
    xyz: np.ndarray
    """(N, 3) the cloud's real returns, in the map's unit."""
    rows: np.ndarray
    """(N,) their rows in the cloud."""

    @cached_property
    def times(self) -> np.ndarray | None:
        """(N,) when each point was measured, in the file's own unit."""
        for name in _TIMES:
            if (times := find_field(self.cloud, name)) is not None:
                times = _within_one_sweep(times[self.rows])
                if times.max() > times.min():
                    return times
        return None

    def share_since(self, earlier: "InputScan") -> float | None:
        """This sweep's length over the time since an earlier one began, if the times run on from file to file."""
        if self.times is None or earlier.times is None:
            return None
        length, interval = float(np.ptp(self.times)), self.times.min().item() - earlier.times.min().item()
        return min(1.0, length / interval) if interval > 0.5 * length else None

    def deskewed(self, motion: np.ndarray, share: float = 1.0) -> "InputScan":
        """The points as seen from the middle of a sweep, which took a `share` of a steady (4, 4) motion."""
        if self.times is None:
            return self
        times = share * ((self.times - self.times.min()).astype(np.float64) / float(np.ptp(self.times)) - 0.5)
        turn = Rotation.from_matrix(motion[:3, :3]).as_rotvec()
        velocity = Rotation.from_rotvec(-turn / 2).apply(motion[:3, 3])
        turned = Rotation.from_rotvec(times[:, None] * turn).apply(self.xyz)
        return replace(self, xyz=turned + times[:, None] * velocity)


class Scans:
    """Files, clouds or (N, 3) arrays in the order of capture. The unit is by default that of the first one read."""

    def __init__(self, scans: Any, columns: Sequence[str] | None = None) -> None:
        items = [scans] if _is_path(scans) else scans
        require(
            not isinstance(items, PointCloud) and hasattr(items, "__getitem__") and len(items) > 0,
            "A map needs a folder, or a sequence of files, clouds or arrays that can be read twice.",
        )
        if isinstance(items, list | tuple):
            items = [each for item in items for each in (clouds_at(Path(item)) if _is_path(item) else [item])]
        self._items, self._columns = items, columns
        self.paths = [Path(item) for item in items if _is_path(item)] if isinstance(items, list) else []
        named = len(self.paths) == len(items)
        self.names = [str(path) for path in self.paths] if named else [f"scan {n}" for n in range(len(items))]
        self.metres_per_unit: float | None = None

    def __len__(self) -> int:
        return len(self.names)

    def read(self, index: int) -> InputScan:
        """Raises InputError for a scan that is of no use."""
        item, name = self._items[index], self.names[index]
        cloud = read_points(item, columns=self._columns) if _is_path(item) else as_cloud(item)
        xyz, rows = real_returns(cloud, name)
        require(
            len(rows) >= FEWEST_POINTS,
            f"{name} has {len(rows)} valid points, and a scan needs {FEWEST_POINTS}. Export it again.",
        )
        self.metres_per_unit = self.metres_per_unit or cloud.metres_per_unit
        scale = cloud.unit_lengths / self.metres_per_unit
        return InputScan(cloud, xyz if (scale == 1).all() else xyz * scale, rows)


def _within_one_sweep(times: np.ndarray) -> np.ndarray:
    """(N,) times, in which stray and missing ones are taken for the middle of the sweep."""
    finite = np.isfinite(times)
    if not finite.any():
        return np.zeros(len(times))
    early, middle, late = np.quantile(times[finite][:: len(times) // 2000 + 1], [0.05, 0.5, 0.95], method="lower")
    slack = 0.5 * (float(late) - float(early))
    return np.where((times >= float(early) - slack) & (times <= float(late) + slack), times, middle)


def _is_path(item: Any) -> bool:
    return isinstance(item, str | os.PathLike)
