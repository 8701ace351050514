"""The visibility check: what a scanner saw through is empty, so what another scan puts there is wrong or has moved."""

import math
from typing import NamedTuple

import numpy as np

from voxloom.geometry.poses import pose_of
from voxloom.ops.range_image import count_sightings, range_bounds
from voxloom.ops.spatial import VoxelTable
from voxloom.register.classical.surface import Surface, thinned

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

    def check(self, xyz: np.ndarray, scan_from_xyz: np.ndarray, margin: float) -> np.ndarray:
        """(N, 2) for (N, 3) points: whether the rays passed them by over `margin`, and whether some ended there."""
        counts = np.zeros((len(xyz), 2), np.int32)
        count_sightings(xyz, self.image_from_scan @ scan_from_xyz, self.bounds, margin, counts)
        return counts

    def violation(self, surface: Surface, scan_from_surface: np.ndarray) -> float:
        """The share of a surface, of what the scanner had in view, that lies in its free space."""
        through, at = self.check(surface.xyz, scan_from_surface, 0.5 * surface.voxel).sum(axis=0)
        return float(through / (through + at + 10))


def range_image(xyz: np.ndarray, rays_across: float = 1.0) -> RangeImage | None:
    """The range image of (N, 3) points, unless they are not what a scanner sees from the origin.

    With more `rays_across` a pixel, less space counts as free, and edges and grazing surfaces are never in it.
    """
    sample = thinned(xyz, 4000)
    rays = sample / (np.linalg.norm(sample, axis=1, keepdims=True) + 1e-300)
    # The image's poles go where the scanner looks least.
    axes = np.linalg.eigh(rays.T @ rays)[1].T[::-1]
    covered = len(np.unique(VoxelTable(0.1).rows(rays))) * 0.1**2 / 1.5
    pixel = rays_across * max(math.sqrt(covered / len(xyz)), _FINEST)
    image = RangeImage(pose_of(axes, 0), range_bounds(xyz @ axes.T, math.ceil(2 / pixel), math.ceil(math.tau / pixel)))
    hidden = image.check(0.7 * sample, np.eye(4), 0.0)[:, 1].mean()
    return None if hidden > _HIDDEN else image


def is_enclosed(xyz: np.ndarray) -> bool:
    """Whether (N, 3) points lie all round the origin, above and below too, as those of a tripod indoors do."""
    sample = thinned(xyz, 1000)
    azimuths = np.arctan2(sample[:, 1], sample[:, 0]) / math.tau % 1
    sines = sample[:, 2] / (np.linalg.norm(sample, axis=1) + 1e-300)
    cells = (azimuths * 8).astype(int) % 8 * 6 + ((sines + 1) * 3).astype(int).clip(max=5)
    return len(np.unique(cells)) >= _ENCLOSED * 48


def mutual_violation(
    first: tuple[RangeImage | None, Surface], second: tuple[RangeImage | None, Surface], first_from_second: np.ndarray
) -> float:
    """The larger share of either scan, given as its range image and its surface, in the other's free space."""
    checks = (first[0], second[1], first_from_second), (second[0], first[1], np.linalg.inv(first_from_second))
    return max((image.violation(surface, pose) for image, surface, pose in checks if image), default=0.0)
