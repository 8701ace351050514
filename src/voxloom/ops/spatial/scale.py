"""The scale of a cloud, which no stray point changes: its spacing, and the voxel size that suits it."""

import math

import numpy as np

from voxloom.ops.spatial.kd_tree.cpu import Tree
from voxloom.ops.spatial.voxelization import voxelize

_STRAY = 100.0
"""A point is stray if it is this many times further from the middle than nine in ten are."""
_SLAB_POINTS, _PROBES = 20_000, 500


def without_strays(xyz: np.ndarray) -> np.ndarray:
    """(M, 3) the bulk of (N, 3) finite points, relative to their middle."""
    if not len(xyz):
        return xyz
    offsets = xyz - np.median(xyz[:: len(xyz) // 1000 + 1], axis=0)
    distances = np.abs(offsets) @ np.ones(3)
    usual = np.quantile(distances[:: len(xyz) // 10_000 + 1], 0.9, method="lower")
    return offsets[distances <= _STRAY * usual] if usual else offsets


def point_spacing(xyz: np.ndarray) -> float:
    """The median distance from one of (N, 3) finite points to the next; 0 if they are all in one place."""
    if len(xyz) > _SLAB_POINTS:  # A slab through the middle, since thinning would change the density.
        low, middle, high = np.quantile(xyz[:: len(xyz) // 10_000 + 1], [0.25, 0.5, 0.75], axis=0)
        axis = int((high - low).argmax())
        xyz = xyz[np.argpartition(np.abs(xyz[:, axis] - middle[axis]), _SLAB_POINTS)[:_SLAB_POINTS]]
    if len(xyz) < 2:
        return 0.0
    distances = Tree(xyz).query(xyz[:: len(xyz) // _PROBES + 1], min(len(xyz), 8))[0]
    nearest = np.where(distances > 0, distances, np.inf).min(axis=1)
    nearest = nearest[np.isfinite(nearest)]
    return float(np.median(nearest)) if len(nearest) else 0.0


def voxel_size_holding(offsets: np.ndarray, points: float) -> float:
    """The size at which a voxel holds so many distinct points on average. `offsets` are from `without_strays`."""
    distances = np.abs(offsets).max(axis=1)
    radius = float(np.quantile(distances[distances > 0], 0.9, method="lower"))
    high = 10.0 ** math.ceil(math.log10(radius) + 0.5)  # A fixed ladder, which does not follow the farthest point.
    low = max(high * 1e-7, float(distances.max()) * 1e-9)
    distinct = len(voxelize(offsets, low).coords)
    for _ in range(11):
        size = math.sqrt(low * high)
        if distinct < points * len(voxelize(offsets, size).coords):
            low = size
        else:
            high = size
    return high
