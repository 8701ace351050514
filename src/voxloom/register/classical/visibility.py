"""Range images: what a scanner saw through is empty, so whatever another scan puts there is wrong or has moved."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from voxloom.ops.range_image import count_sightings, range_bounds
from voxloom.ops.spatial import VoxelTable
from voxloom.register.classical.surface import Surface

CAUTIOUS = 2.0
"""The rays across a pixel with which a pose is checked."""
ANOTHER_PLACE = 0.025
"""Under a right pose, real streets and rooms have up to 2% of one scan in the other's free space."""
_ENCLOSED = 0.8
_FINEST = math.radians(0.15)
_HIDDEN = 0.3
"""If more of a cloud than this lies behind the rest, seen from its origin, no scanner stood there."""


class RangeImage(NamedTuple):
    image_from_scan: np.ndarray
    """(4, 4)."""
    bounds: np.ndarray
    """(rows, columns, 2) the nearest and the farthest return around each pixel."""

    def sightings(self, xyz: np.ndarray, scan_from_xyz: np.ndarray, margin: float) -> np.ndarray:
        """(N, 2) for (N, 3) points: whether the rays passed them by over `margin`, and whether some ended there."""
        counts = np.zeros((len(xyz), 2), np.int32)
        count_sightings(xyz, self.image_from_scan @ scan_from_xyz, self.bounds, margin, counts)
        return counts

    def violation(self, surface: Surface, scan_from_surface: np.ndarray) -> float:
        """The share of a surface, of what the scanner had in view, that lies in its free space."""
        through, at = self.sightings(surface.xyz, scan_from_surface, 0.5 * surface.voxel).sum(axis=0)
        return float(through / (through + at + 10))


def range_image(xyz: np.ndarray, rays_across: float = 1.0) -> RangeImage | None:
    """That of (N, 3) points, unless they are not what a scanner sees from the origin.

    With more `rays_across` a pixel, less space counts as free, and edges and grazing surfaces are never in it.
    """
    sample = xyz[:: len(xyz) // 4000 + 1]
    rays = sample / (np.linalg.norm(sample, axis=1, keepdims=True) + 1e-300)
    # The image's poles go where the scanner looks least.
    axes = np.linalg.eigh(rays.T @ rays)[1].T[::-1]
    image_from_scan = np.eye(4)
    image_from_scan[:3, :3] = axes
    covered = len(np.unique(VoxelTable(0.1).rows(rays))) * 0.1**2 / 1.5
    pixel = rays_across * max(math.sqrt(covered / len(xyz)), _FINEST)
    image = RangeImage(image_from_scan, range_bounds(xyz @ axes.T, math.ceil(2 / pixel), math.ceil(math.tau / pixel)))
    hidden = image.sightings(0.7 * sample, np.eye(4), 0.0)[:, 1].mean()
    return None if hidden > _HIDDEN else image


def is_enclosed(xyz: np.ndarray) -> bool:
    """Whether (N, 3) points lie all round the origin, above and below too, as those of a tripod indoors do."""
    sample = xyz[:: len(xyz) // 1000 + 1]
    azimuths = np.arctan2(sample[:, 1], sample[:, 0]) / math.tau % 1
    sines = sample[:, 2] / (np.linalg.norm(sample, axis=1) + 1e-300)
    cells = (azimuths * 8).astype(int) % 8 * 6 + ((sines + 1) * 3).astype(int).clip(max=5)
    return len(np.unique(cells)) >= _ENCLOSED * 48


def mutual_violation(scans: Sequence[np.ndarray], surfaces: Sequence[Surface], second_from_first: np.ndarray) -> float:
    """The larger share of either of two scans' surfaces that lies in the other's free space."""
    poses = np.linalg.inv(second_from_first), second_from_first
    images = (range_image(xyz, CAUTIOUS) for xyz in scans)
    checks = zip(images, surfaces[::-1], poses, strict=True)
    return max((image.violation(other, pose) for image, other, pose in checks if image), default=0.0)
