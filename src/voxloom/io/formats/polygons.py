"""Cutting polygons into triangles."""

from pathlib import Path

import numpy as np

from voxloom.io.text.numbers import damaged


def triangulate(path: Path, xyz: np.ndarray, sizes: np.ndarray, corners: np.ndarray) -> np.ndarray:
    """(F, 3) triangles, in the polygons' order: n - 2 for a polygon of n corners, and none for a point or an edge.

    Args:
        path: The file, for messages.
        xyz: (V, 3) vertices.
        sizes: (P,) the number of corners of each polygon.
        corners: Their vertex indices, one polygon after another.
    """
    sizes = sizes.astype(np.int64)
    ends = sizes.cumsum()
    wrong = np.flatnonzero(~((corners >= 0) & (corners < len(xyz)) & (corners == np.floor(corners))))
    if len(wrong):
        place = f"face {np.searchsorted(ends, wrong[0], 'right') + 1}"
        raise damaged(path, place, f"it refers to a vertex that is not among the file's {len(xyz)}")
    corners = corners.astype(np.int64)
    if (sizes == 3).all():
        return corners.reshape(-1, 3)
    counts = np.maximum(sizes - 2, 0)
    firsts = counts.cumsum() - counts
    faces = np.empty((counts.sum(), 3), np.int64)
    for size in np.unique(sizes[sizes >= 3]):
        chosen = np.flatnonzero(sizes == size)
        rings = corners[(ends[chosen] - size)[:, None] + np.arange(size)]
        with np.errstate(invalid="ignore", over="ignore"):
            faces[firsts[chosen, None] + np.arange(size - 2)] = _cut(xyz, rings)
    return faces


def _cut(xyz: np.ndarray, rings: np.ndarray) -> np.ndarray:
    """(P, n - 2, 3) for (P, n) polygons: a fan where none of its triangles is flipped, and clipped ears elsewhere."""
    size = rings.shape[1]
    triangles = rings[:, [[0, index, index + 1] for index in range(1, size - 1)]]
    spokes = xyz[rings] - xyz[rings[:, :1]]
    areas = np.cross(spokes[:, 1:-1], spokes[:, 2:])
    normals = areas.sum(axis=1)
    for index in np.flatnonzero((np.einsum("pti,pi->pt", areas, normals) < 0).any(axis=1)):
        axis = np.abs(normals[index]).argmax()
        flat = spokes[index][:, [(axis + 1) % 3, (axis + 2) % 3]] * [1, np.sign(normals[index, axis])]
        triangles[index] = rings[index][_clip_ears(flat)]
    return triangles


def _clip_ears(xy: np.ndarray) -> np.ndarray:
    """Triangles of an anticlockwise polygon, which may touch itself, as one does that is bridged to a hole."""
    ring, triangles = list(range(len(xy))), []
    at = misses = 0
    while len(ring) > 3:
        at %= len(ring)
        ear = [ring[at - 1], ring[at], ring[(at + 1) % len(ring)]]
        if misses >= len(ring) or _is_ear(xy[ear], xy[ring]):  # A polygon that crosses itself may have no ear.
            triangles.append(ear)
            del ring[at]
            misses = misses if misses > len(ring) else 0
        else:
            at, misses = at + 1, misses + 1
    return np.array([*triangles, ring])


def _is_ear(triangle: np.ndarray, points: np.ndarray) -> bool:
    edges = triangle[[1, 2, 0]] - triangle
    if edges[0, 0] * edges[1, 1] <= edges[0, 1] * edges[1, 0]:
        return False
    offsets = points[:, None] - triangle
    inside = (edges[:, 0] * offsets[..., 1] >= edges[:, 1] * offsets[..., 0]).all(axis=1)
    return not (inside & offsets.any(axis=2).all(axis=1)).any()
