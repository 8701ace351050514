"""Sorting a mesh into an octree whose leaves hold its triangles, and whose other nodes hold simplified copies."""

from typing import BinaryIO

import numpy as np

from voxloom.viewer.index.octree import NODE, cells, octants

LEAF_FACES = 30_000
_GRID = 128


def write_mesh_tree(
    records: np.ndarray, faces: np.ndarray, units: np.ndarray, points_out: BinaryIO, faces_out: BinaryIO
) -> np.ndarray:
    """Write each node's vertices, and its triangles as uint32 indices of those. Return the `NODE`s, parents first."""
    nodes: list[tuple] = []
    waiting = [(records, faces, -1)]
    start = face_start = 0
    while waiting:
        records, faces, parent = waiting.pop()
        records, faces = _used(records, faces)
        xyz = np.ascontiguousarray(records["xyz"])
        low, high, spacing = xyz.min(axis=0), xyz.max(axis=0), 0.0
        if len(faces) > LEAF_FACES:
            centres = (xyz[faces[:, 0]] + xyz[faces[:, 1]] + xyz[faces[:, 2]]) / 3
            groups = octants(centres, centres.min(axis=0), centres.max(axis=0), units)
            waiting += [(records, faces[groups == group], len(nodes)) for group in np.unique(groups)]
            spacing = float(((high - low) * units).max()) / _GRID
            records, faces = _used(records, _clustered(faces, cells(xyz, low, spacing / units, _GRID)))
        points_out.write(records.view(np.uint8).data)
        faces_out.write(faces.astype("<u4").tobytes())
        nodes.append((parent, start, len(records), face_start, len(faces), low, high, spacing, 0.0))
        start, face_start = start + len(records), face_start + len(faces)
    return np.array(nodes, NODE)


def _used(records: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The same triangles, without the vertices that none of them has."""
    used = np.zeros(len(records), bool)
    used[faces] = True
    return records.take(np.flatnonzero(used)), (used.cumsum() - 1)[faces]


def _clustered(faces: np.ndarray, cell_of_vertex: np.ndarray) -> np.ndarray:
    """The triangles that are left when one vertex stands for all in its cell."""
    chosen = np.empty(_GRID**3, np.int64)
    chosen[cell_of_vertex] = np.arange(len(cell_of_vertex))
    merged = chosen[cell_of_vertex][faces]
    return merged[(merged != np.roll(merged, 1, axis=1)).all(axis=1)]
