"""Which rows of a cloud show the scene. Misses move with the sensor, and would show it standing still."""

import numpy as np

from voxloom.config import require
from voxloom.geometry.cloud import PointCloud
from voxloom.register.classical.surface import dot, thinned

FEWEST_POINTS = 50
_SHELL = 0.002
"""The thickness of the shell of misses, as a share of its radius."""


def real_returns(cloud: PointCloud, name: str) -> tuple[np.ndarray, np.ndarray]:
    """The (M, 3) points, in the cloud's own units, and the (M,) rows that are valid and are no misses at full range."""
    require(
        not cloud.metadata.get("geographic"),
        f"{name} is in degrees, in which a rigid motion means nothing. Project it first, as to UTM.",
    )
    rows = np.flatnonzero(cloud.valid)
    xyz = cloud.xyz if len(rows) == len(cloud) else cloud.xyz.take(rows, axis=0)
    if full_range := _range_of_misses(thinned(xyz, 4000)):
        returns = dot(xyz, xyz) < ((1 - _SHELL) * full_range) ** 2
        return xyz[returns], rows[returns]
    return xyz, rows


def _range_of_misses(sample: np.ndarray) -> float | None:
    """The radius of a thin shell of points about the origin, well outside most others."""
    ranges = np.sqrt(dot(sample, sample))
    if len(ranges) < 200:
        return None
    top = float(np.partition(ranges, -10)[-10])
    on_shell = np.abs(ranges - top) < _SHELL * top
    just_inside = (ranges > (1 - 6 * _SHELL) * top) & (ranges < top) & ~on_shell
    if not 0.005 < on_shell.mean() < 0.95 or on_shell.sum() < 4 * just_inside.sum() + 20:
        return None
    # A flat wall is at one range only in a small patch, and a ball about the origin is the object itself.
    spread = np.linalg.norm(sample[on_shell].mean(axis=0)) / top < 0.98
    return top if spread and np.median(ranges[~on_shell]) <= 0.7 * top else None
