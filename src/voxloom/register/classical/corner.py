"""Recognising a fit that rests on a corner alone.

The floor, two walls and the ceiling of one room fit those of any other, firmly and over most of both scans. They say
where a room would be, and only what stands in it says that it is the same room.
"""

import numpy as np

from voxloom.register.classical.surface import thinned

_PLANES = 4
_TRIED = 40
_ALIKE, _SQUARE = 0.95, 0.17
"""The cosines between normals that count as parallel, and as perpendicular."""
_THICKNESS, _SMALLEST = 1.0, 0.01
_OUTWEIGHED, _TRACE = 0.2, 0.001


def is_corner(xyz: np.ndarray, normals: np.ndarray, violations: float) -> bool:
    """Whether (N, 3) matched points lie on a few planes that face three square ways, but for too few to count.

    Args:
        xyz: (N, 3) in voxels.
        normals: (N, 3).
        violations: The free-space violations. The more there are, the more must match off those planes.
    """
    negligible, axes = _OUTWEIGHED * violations + _TRACE * len(xyz), np.empty((0, 3))
    xyz, smallest = xyz - xyz[0], _SMALLEST * len(xyz)
    for _ in range(_PLANES):
        cosines = np.abs(normals @ axes.T)
        square = np.flatnonzero(((cosines < _SQUARE) | (cosines > _ALIKE)).all(axis=1))
        if not len(square):
            break
        centre, normal = _largest_plane(xyz, normals, thinned(square, _TRIED))
        off = np.abs((xyz - centre) @ normal) > _THICKNESS
        if len(xyz) - off.sum() < smallest:
            break
        xyz, normals, axes = xyz[off], normals[off], np.r_[axes, [normal]]
    return len(xyz) <= negligible and np.linalg.eigvalsh(axes.T @ axes)[0] > 0.5


def _largest_plane(xyz: np.ndarray, normals: np.ndarray, seeds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The centre and the normal of the most points that share the tangent plane of one of some rows."""
    step = len(xyz) // 1000 + 1
    places, facing = np.r_[xyz[seeds], xyz[::step]], np.r_[normals[seeds], normals[::step]]
    heights = normals[seeds] @ places.T
    on = np.abs(heights - heights.diagonal()[:, None]) < 1.5 * _THICKNESS
    on &= np.abs(normals[seeds] @ facing.T) > _ALIKE
    members = places[on[on.sum(axis=1).argmax()]]
    centre = members.mean(axis=0)
    return centre, np.linalg.eigh((members - centre).T @ (members - centre))[1][:, 0]
