"""Cutting a cloud into regions that seldom hold two classes, with every point in one. Lengths are in metres."""

import numpy as np

from voxloom.ops.spatial import Tree, voxel_size_holding, voxelize, without_strays
from voxloom.ops.supervoxels import supervoxels
from voxloom.segment import terrain

_SIZED_POINTS = 300_000
_PASSES = 3
_TERRAIN_VOXELS = (0.04, 3.0)
"""The terrain's filter is made for clouds with voxels of these sizes. Others are scaled to them."""
_GROUND_HEIGHT = 0.2


def size_holding(xyz: np.ndarray, points: float) -> float:
    """The voxel size at which a voxel holds so many of (N, 3) points on average."""
    xyz = without_strays(xyz)
    # Voxels that hold this many points stay occupied when a large cloud is thinned to ten in each.
    kept = min(1.0, max(_SIZED_POINTS / len(xyz), 10 / points))
    return voxel_size_holding(xyz[np.random.default_rng(0).random(len(xyz)) < kept], points * kept)


def find_ground(xyz: np.ndarray, voxel_size: float) -> tuple[np.ndarray, np.ndarray]:
    """(N,) whether each of (N, 3) points near the origin is ground or floor, and (N, H) heights above the terrain."""
    scaled = xyz * (np.clip(voxel_size, *_TERRAIN_VOXELS) / voxel_size)
    found = terrain.find_terrain(scaled, terrain.ground_spacing(scaled))
    return found.heights < min(_GROUND_HEIGHT, 2 * max(voxel_size, _TERRAIN_VOXELS[0])), found.features[:, :-1]


def cut_regions(
    xyz: np.ndarray,
    colors: np.ndarray | None,
    strata: np.ndarray,
    *,
    voxel_size: float,
    seed_spacing: float,
    weights: tuple[float, float, float],
    min_points: int,
) -> np.ndarray:
    """(N,) int32 regions from 0 on. They are `supervoxels`, none of which crosses from one of (N,) `strata` to another.

    Points that are too sparse to form one are tried again at twice the size, and what is still left joins its nearest.
    """
    ids, count = np.full(len(xyz), -1, np.int32), 0
    for stratum in np.unique(strata):
        rows = left = np.flatnonzero(strata == stratum)
        for scale in 2.0 ** np.arange(_PASSES):
            sizes = {"voxel_size": voxel_size * scale, "seed_spacing": seed_spacing * scale}
            looks = None if colors is None else colors[left]
            found = supervoxels(xyz[left], looks, **sizes, weights=weights, min_points=min_points)
            ids[left[found > 0]] = found[found > 0] - 1 + count
            count += int(found.max(initial=0))
            left = _join_nearest(xyz, ids, rows, 1.5 * sizes["voxel_size"])
        left = _join_nearest(xyz, ids, rows, 2 * seed_spacing)
        if len(left):  # Strays, which have only each other.
            cells = voxelize(xyz[left], seed_spacing * 2**_PASSES)
            ids[left] = cells.inverse.numpy() + count
            count += len(cells.first)
    return ids


def _join_nearest(xyz: np.ndarray, ids: np.ndarray, rows: np.ndarray, reach: float) -> np.ndarray:
    """Give each of some rows that has no region that of the nearest which has. Returns those that still have none."""
    taken, left = rows[ids[rows] >= 0], rows[ids[rows] < 0]
    if not len(taken) or not len(left):
        return left
    nearest = Tree(xyz[taken]).query(xyz[left], reach=reach)[1][:, 0]
    ids[left[nearest >= 0]] = ids[taken[nearest[nearest >= 0]]]
    return left[nearest < 0]
