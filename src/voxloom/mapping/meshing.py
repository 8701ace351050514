"""A mesh through a map's points: the zero level of the distance to their planes, each facing where it was seen from."""

import itertools
from dataclasses import replace

import numpy as np

from voxloom.errors import NoResultError
from voxloom.geometry.cloud import PointCloud
from voxloom.geometry.mesh import Mesh, with_faces
from voxloom.ops.isosurface import mesh_blocks
from voxloom.ops.spatial import Tree, VoxelTable, add_rows
from voxloom.ops.tsdf import OFFSETS, SIDE, VOXELS
from voxloom.progress import track
from voxloom.register.classical.surface import planes_at

_REACH = 1.8
"""In cells: how far from a point the distance is known. Every corner of the point's own cell must be."""
_NEIGHBOURS, _BLOCKS_AT_ONCE = 6, 1024


def mesh_of(cloud: PointCloud, towards_sensor: np.ndarray, cell: float) -> Mesh:
    """Each vertex takes the colour and the fields of the nearest point."""
    origin = np.median(cloud.xyz, axis=0)
    points, table = (cloud.xyz - origin) / cell, VoxelTable(1.0)
    rows, sums = table.rows(points), np.zeros((len(table), 7))
    add_rows(sums, rows, np.c_[points, np.ones(len(points)), towards_sensor])
    xyz = sums[:, :3] / sums[:, 3:4]
    tree = Tree(xyz)
    normals = planes_at(xyz, xyz, tree, 1.0)[0]
    normals *= np.copysign(1, np.einsum("ij,ij->i", normals, sums[:, 4:]))[:, None]
    blocks = VoxelTable(SIDE)
    for corner in itertools.product((-_REACH, _REACH), repeat=3):
        blocks.rows(xyz + corner)
    coords, values = blocks.cells(), np.empty((len(blocks), VOXELS), np.float32)
    for start in track(range(0, len(coords), _BLOCKS_AT_ONCE), "Meshing"):
        samples = (SIDE * coords[start : start + _BLOCKS_AT_ONCE, None] + OFFSETS.T).reshape(-1, 3)
        values[start : start + _BLOCKS_AT_ONCE] = _distances(samples, xyz, normals, tree).reshape(-1, VOXELS)
    surface = mesh_blocks(coords, values)
    if not len(surface.faces):
        raise NoResultError(f"The map has no surface at a cell size of {cell:g}. Give a larger one.")
    nearest = cloud.select(Tree(points).query(surface.vertices)[1][:, 0])
    return with_faces(replace(nearest, xyz=surface.vertices * cell + origin), surface.faces)


def _distances(samples: np.ndarray, xyz: np.ndarray, normals: np.ndarray, tree: Tree) -> np.ndarray:
    """NaN where no point is within reach."""
    gaps, rows = tree.query(samples, _NEIGHBOURS, _REACH)
    near, distances = np.flatnonzero(rows[:, 0] >= 0), np.full(len(samples), np.nan)
    rows, weights = rows[near], np.exp(-2 * gaps[near] ** 2)
    heights = np.einsum("nkj,nkj->nk", samples[near, None] - xyz[rows], normals[rows])
    distances[near] = (weights * heights).sum(axis=1) / weights.sum(axis=1)
    return distances
