"""Cutting a cloud into small connected regions."""

import math

import numpy as np

from voxloom.ops.spatial import keys, voxelize
from voxloom.ops.supervoxels import cpu


def supervoxels(
    xyz: np.ndarray,
    colors: np.ndarray | None,
    *,
    voxel_size: float,
    seed_spacing: float,
    weights: tuple[float, float, float] = (1.0, 0.0, 0.0),
    min_points: int = 100,
) -> np.ndarray:
    """The region of each point. All voxels decide at once in each round, so no order or thread count matters.

    Args:
        xyz: (N, 3) finite float64 points.
        colors: (N, 3) in 0..1, or None.
        voxel_size: The edge of the voxels that regions grow through, in the unit of `xyz`.
        seed_spacing: The edge of the grid cells that each get one seed.
        weights: Those of position, colour and normal in the distance from a voxel to a region.
        min_points: Smaller regions are dropped.

    Returns:
        (N,) int32 regions from 1 on, and 0 for points in none.
    """
    if not len(xyz):
        return np.zeros(0, np.int32)
    xyz = xyz - np.floor(xyz.min(axis=0) / seed_spacing) * seed_spacing
    cells = voxelize(xyz, voxel_size)
    voxel_of_point = cells.inverse.numpy()
    counts = np.bincount(voxel_of_point)
    # Each voxel's mean position, mean colour and normal.
    values = np.zeros((len(counts), 9))
    for column, attribute in enumerate([*xyz.T, *(() if colors is None else colors.T)]):
        values[:, column] = np.bincount(voxel_of_point, attribute) / counts
    reach = math.ceil(seed_spacing / 2 / voxel_size) + 1
    (packed,), steps = keys.pack([cells.coords], (0, reach, reach, reach))
    cell_keys, centres = packed.numpy(), np.ascontiguousarray(values[:, :3])
    neighbours = cpu.link(cell_keys, steps[1], steps[2])
    if weights[2]:
        values[:, 6:] = _normals(centres, neighbours)
    # One seed in each cell of a coarse grid, unless too little surface lies around it.
    seeds = _nearest_to_cell_centres(centres, seed_spacing)
    around = cpu.count_within(centres, cell_keys, steps[1], steps[2], seeds, reach, seed_spacing / 2)
    seeds = seeds[around > 0.05 * math.pi * (seed_spacing / 2 / voxel_size) ** 2]
    # Regions grow by one voxel a round, and the small ones are dropped.
    rounds = math.floor(1.8 * seed_spacing / voxel_size + 1e-9) - 1
    factors = np.array([weights[0] / seed_spacing, *weights[1:]])
    region_of_voxel = cpu.grow(values, neighbours, seeds, rounds, factors) + 1
    kept = np.bincount(region_of_voxel, counts) >= min_points
    kept[0] = False
    return (kept.cumsum() * kept).astype(np.int32)[region_of_voxel][voxel_of_point]


def _nearest_to_cell_centres(centres: np.ndarray, spacing: float) -> np.ndarray:
    cell = voxelize(centres, spacing).inverse.numpy()
    off_centre = ((centres / spacing % 1 - 0.5) ** 2).sum(axis=1)
    order = np.lexsort((off_centre, cell))
    return order[np.flatnonzero(np.diff(cell[order], prepend=-1))]


def _normals(centres: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    """Of the plane through each voxel and those that touch it."""
    present = (neighbours >= 0)[:, :, None]
    offsets = (centres[neighbours] - centres[:, None]) * present
    count = present.sum(axis=1, keepdims=True) + 1
    mean = offsets.sum(axis=1, keepdims=True) / count
    covariance = offsets.transpose(0, 2, 1) @ offsets / count - mean.transpose(0, 2, 1) * mean
    return np.linalg.eigh(covariance)[1][:, :, 0]
