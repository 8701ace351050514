"""Submaps: copies of the local map, linked to their neighbours, each with a global descriptor for place recognition."""

import heapq
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from voxloom.geometry.poses import move
from voxloom.mapping.preprocessing import PreparedScan
from voxloom.register.classical.surface import Surface

SPACING = 0.5
"""The distance between submaps, in radii of a scan."""
_TRAFFIC = 2.0
"""A local map holds the trails of what moved, and so lies in free space this many times more than a scan does."""
_RINGS = np.arange(-40, 41) / 2.5


@dataclass(eq=False)
class Submap:
    """The surroundings of one scan, in that scan's frame."""

    index: int
    """That scan's."""
    centre: np.ndarray
    radius: float
    descriptor: np.ndarray
    travelled: float
    """The way behind the sensor when it first came here."""
    links: dict["Submap", tuple[np.ndarray, float]] = field(default_factory=dict)
    """For each neighbour, `here_from_there` and the length of the way to it."""
    nearest_miss: float = np.inf
    """The distance of the nearest descriptor that a search has failed on."""
    first_scan: PreparedScan | None = None
    """Kept where a run begins, which a global search may have to place."""
    extended: bool = False
    """Whether further scans went into its surface."""
    _packed: tuple[np.ndarray, np.ndarray, float] = field(init=False)

    def __getstate__(self) -> dict[str, Any]:
        """Without the links, since pickle would follow their chain until the stack overflows."""
        return vars(self) | {"links": {}}

    def keep(self, surface: Surface, here_from_surface: np.ndarray) -> None:
        """Take a local map, in narrow types."""
        offsets = move(here_from_surface, surface.xyz) - self.centre
        planes = np.c_[surface.normals @ here_from_surface[:3, :3].T, surface.flatness, surface.filled]
        self._packed = offsets.astype(np.float32), planes.astype(np.float16), surface.voxel

    def surface(self) -> Surface:
        offsets, planes, voxel = self._packed
        planes = planes.astype(np.float64)
        normals = planes[:, :3] / np.linalg.norm(planes[:, :3], axis=1, keepdims=True)
        return Surface(offsets + self.centre, normals, planes[:, 3], planes[:, 4], voxel)

    def points(self) -> np.ndarray:
        """(N, 3) what a global search takes: the scan itself where that is all there is, since it shows more."""
        return self.first_scan.xyz if self.first_scan and not self.extended else self.surface().xyz

    def link(self, other: "Submap", here_from_other: np.ndarray, way: float) -> None:
        if other is not self and other not in self.links:
            self.links[other] = here_from_other, way
            other.links[self] = np.linalg.inv(here_from_other), way

    def descriptor_distance(self, descriptor: np.ndarray) -> float:
        return float(np.linalg.norm(self.descriptor - descriptor))

    def distance(self, scan: PreparedScan, here_from_scan: np.ndarray) -> float:
        """From its centre to that of a placed scan."""
        return float(np.linalg.norm(move(here_from_scan, scan.centre[None]) - self.centre))

    def violation(self, scan: PreparedScan, here_from_scan: np.ndarray) -> float:
        """How much of it or of a placed scan lies in the other's free space."""
        if self.first_scan:
            return self.first_scan.violation(scan, here_from_scan)
        image = scan.range_image
        return image.violation(self.surface(), np.linalg.inv(here_from_scan)) / _TRAFFIC if image else 0.0


class Route(NamedTuple):
    """What the links say about a submap, from where the sensor is."""

    submap_from_here: np.ndarray
    way: float


def routes_from(start: Submap, start_from_here: np.ndarray, way: float) -> dict[Submap, Route]:
    """The shortest route to each submap that is linked to `start`, by Dijkstra's method. It has drifted least."""
    found: dict[Submap, Route] = {}
    waiting, order = [(way, 0, start, start_from_here)], 0
    while waiting:
        way, _, submap, pose = heapq.heappop(waiting)
        if submap not in found:
            found[submap] = Route(pose, way)
            for other, (link, length) in submap.links.items():
                if other not in found:
                    order += 1
                    heapq.heappush(waiting, (way + length, order, other, np.linalg.solve(link, pose)))
    return found


def global_descriptor(scan: PreparedScan) -> np.ndarray:
    """(D,) how level, upright and shapeless surface is spread in rings. It does not depend on the heading."""
    surface = scan.surface
    up = np.linalg.eigh((surface.normals.T * surface.flatness) @ surface.normals)[1][:, 2]
    kinds = np.where(surface.flatness < 0.6, 2, np.abs(surface.normals @ up) < 0.7)
    rings = np.searchsorted(_RINGS, np.log2(np.linalg.norm(surface.xyz - scan.centre, axis=1) + 1e-30))
    counts = np.bincount(3 * rings + kinds, minlength=3 * (len(_RINGS) + 1))
    return np.sqrt(counts / counts.sum()).astype(np.float32)
