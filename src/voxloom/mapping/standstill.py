"""Doubting a standstill. What travels with the sensor looks the same in every scan, however fast both are going."""

import numpy as np

from voxloom.geometry.rigid import move
from voxloom.mapping.preprocessing import PreparedScan
from voxloom.register.classical.surface import Surface, downsample

OBJECT = 0.3
"""In radii of a scan: how far a vehicle or a person reaches from the sensor, or from a face that is seen of it."""
_FACING, _FLAT = 0.7, 0.5


def companions(scan: PreparedScan, local_map: Surface, pose: np.ndarray) -> np.ndarray:
    """(K, 3) the faces that hold a scan still along its weakest direction, if they may be travelling with it.

    They may be if those that have moved are spread more widely, as in a convoy; or if they are one compact object,
    such as the car ahead in a tunnel.
    """
    surface, size = scan.surface, OBJECT * scan.radius
    flat = surface.flatness * surface.filled > _FLAT  # Far off, the scan lines themselves form planes.
    still = local_map.nearest(move(pose, surface.xyz), 1.25) >= 0
    normals = surface.normals[flat & still]
    weakest = np.linalg.eigh(normals.T @ normals)[1][:, 0]
    facing = flat & (np.abs(surface.normals @ weakest) > _FACING)
    holding, moved = surface.xyz[facing & still], surface.xyz[facing & ~still]
    outnumbered = len(downsample(moved, size)[0]) > len(downsample(holding, size)[0])
    compact = len(holding) and np.quantile(np.linalg.norm(holding - np.median(holding, axis=0), axis=1), 0.9) < size
    return holding if outnumbered or compact else holding[:0]
