"""When each point of a sweep was measured. Every driver has its own field, unit and zero for that.

| Driver | Field | Holds |
|---|---|---|
| Ouster | `t` | Nanoseconds since the stamp |
| Velodyne | `time` | Seconds since the stamp, which may be at the sweep's end |
| Hesai, RoboSense | `timestamp` | Seconds since 1970 |
| Livox | `timestamp`; `offset_time` | Nanoseconds since 1970; since the stamp |
"""

from typing import NamedTuple

import numpy as np

from voxloom.geometry.cloud import PointCloud
from voxloom.io.fields import find_field

_NAMES = ["t", "time", "times", "timestamp", "timestamps", "stamp", "stamps", "offset_time", "time_offset", "gps_time"]
_NAMES += ["point_time"]
_UNITS = (1.0, 1e-3, 1e-6, 1e-9)
_SHARES = (0.2, 1.5)
"""The least and the greatest share of the time between two scans that a sweep can seem to take."""


class SweepTiming(NamedTuple):
    """In seconds."""

    length: float
    middle: float
    """After the scan's stamp."""


def point_time_field(cloud: PointCloud) -> str | None:
    """The usual name of the field that has the points' times, if they differ."""
    return next((name for name in _NAMES if _varying(cloud, name, slice(None)) is not None), None)


def point_times(cloud: PointCloud, rows: np.ndarray) -> np.ndarray | None:
    """(N,) for some rows, in the file's own unit. Stray and missing times are taken for the middle of the sweep."""
    return next((times for name in _NAMES if (times := _varying(cloud, name, rows)) is not None), None)


def sweep_timing(times: np.ndarray, stamp: float, period: float) -> SweepTiming | None:
    """That of (N,) `point_times`, given the scan's stamp and the usual seconds between scans; None if no unit fits."""
    first, span = float(times.min()), float(np.ptp(times))
    unit = next((each for each in _UNITS if _SHARES[0] < span * each / period < _SHARES[1]), None)
    if unit is None:
        return None
    # Times on a clock of the sensor's own say nothing of the stamp, which most drivers put at the first point.
    start = next((each for each in (first * unit - stamp, first * unit) if abs(each) < 2 * period), 0.0)
    return SweepTiming(span * unit, start + span * unit / 2)


def _varying(cloud: PointCloud, name: str, rows: np.ndarray | slice) -> np.ndarray | None:
    if (field := find_field(cloud, name)) is None or not (finite := np.isfinite(times := field[rows])).any():
        return None
    early, middle, late = np.quantile(times[finite][:: len(times) // 2000 + 1], [0.05, 0.5, 0.95], method="lower")
    slack = 0.5 * (float(late) - float(early))
    times = np.where((times >= float(early) - slack) & (times <= float(late) + slack), times, middle)
    return times if times.max() > times.min() else None
