"""The places that a map has seen, and recognising them again. Only new ground adds a place."""

import heapq
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from voxloom.geometry.rigid import move
from voxloom.mapping.odometry import View, view_of
from voxloom.register.classical.alignment import align
from voxloom.register.classical.gicp import refine
from voxloom.register.classical.reasons import judge
from voxloom.register.classical.repeats import has_rival
from voxloom.register.classical.search import from_guess, search
from voxloom.register.classical.surface import Surface, prepare
from voxloom.register.classical.verify import verify
from voxloom.register.classical.visibility import ANOTHER_PLACE

DRIFT = 0.03
"""The most that odometry is expected to be off, as a share of the way travelled."""
_BASIN = 6.0
"""How many voxels off a guess may be, for a local fit to find the pose."""
_TRAFFIC = 2.0
"""A local map holds the trails of what moved, and so lies in free space this many times more than a scan does."""
_RINGS = np.arange(-40, 41) / 2.5


@dataclass(eq=False)
class Place:
    """The surroundings of one scan, in that scan's frame."""

    scan: int
    centre: np.ndarray
    radius: float
    signature: np.ndarray
    travelled: float
    """The way behind the sensor when it first came here."""
    links: list[tuple["Place", np.ndarray, float]] = field(default_factory=list)
    """Each neighbour, with `here_from_there` and the length of the way to it."""
    nearest_miss: float = np.inf
    """The least unlike signature that a search has failed on."""
    first_view: View | None = None
    """Kept where a run begins, which a global search may have to place."""
    extended: bool = False
    """Whether further scans went into its surface."""
    _packed: tuple[np.ndarray, np.ndarray, float] | None = None

    def keep(self, surface: Surface, here_from_surface: np.ndarray) -> None:
        normals = surface.normals @ here_from_surface[:3, :3].T
        offsets = move(here_from_surface, surface.xyz) - self.centre
        planes = np.c_[normals, surface.flatness, surface.filled]
        self._packed = offsets.astype(np.float32), planes.astype(np.float16), surface.voxel

    def surface(self) -> Surface:
        assert self._packed is not None
        offsets, planes, voxel = self._packed[0] + self.centre, self._packed[1].astype(np.float64), self._packed[2]
        normals = planes[:, :3] / np.linalg.norm(planes[:, :3], axis=1, keepdims=True)
        return Surface(offsets, normals, planes[:, 3], planes[:, 4], voxel)

    def points(self) -> np.ndarray:
        """(N, 3) what a global search takes: the scan itself where that is all there is, since it shows more."""
        return self.first_view.xyz if self.first_view and not self.extended else self.surface().xyz

    def link(self, other: "Place", here_from_other: np.ndarray, way: float) -> None:
        if other is not self and all(other is not known for known, _, _ in self.links):
            self.links.append((other, here_from_other, way))
            other.links.append((self, np.linalg.inv(here_from_other), way))


class Route(NamedTuple):
    """What the links say about a place, from where the sensor is."""

    place_from_here: np.ndarray
    way: float


def routes(start: Place, start_from_here: np.ndarray, way: float) -> dict[Place, Route]:
    """The shortest route to each place that is linked to `start`. The shortest has drifted least."""
    found: dict[Place, Route] = {}
    waiting, order = [(way, 0, start, start_from_here)], 0
    while waiting:
        way, _, place, pose = heapq.heappop(waiting)
        if place not in found:
            found[place] = Route(pose, way)
            for other, link, length in place.links:
                if other not in found:
                    order += 1
                    heapq.heappush(waiting, (way + length, order, other, np.linalg.solve(link, pose)))
    return found


def signature(view: View) -> np.ndarray:
    """How level, upright and shapeless surface is spread in rings. It does not depend on the heading."""
    surface = view.surface
    up = np.linalg.eigh((surface.normals.T * surface.flatness) @ surface.normals)[1][:, 2]
    kinds = np.where(surface.flatness < 0.6, 2, np.abs(surface.normals @ up) < 0.7)
    rings = np.searchsorted(_RINGS, np.log2(np.linalg.norm(surface.xyz - view.centre, axis=1) + 1e-30))
    counts = np.bincount(3 * rings + kinds, minlength=3 * (len(_RINGS) + 1))
    return np.sqrt(counts / counts.sum()).astype(np.float32)


def revisit(view: View, place: Place, route: Route) -> np.ndarray | None:
    """`place_from_scan`, if the scan fits a place about where the route expects it."""
    target = place.surface()
    source = view.surface if view.surface.voxel == target.voxel else view_of(view.xyz, target.voxel).surface
    allowed = DRIFT * route.way + _BASIN * target.voxel
    pose: np.ndarray | None = refine(source.informative(1000), target, route.place_from_here, reaches=(3.0, 1.25))
    if not _fits(source, target, pose):
        pose = from_guess(source, target, route.place_from_here).pose
        if not _fits(source, target, pose):
            pose = recognise(view, place) if DRIFT * route.way > _BASIN * target.voxel else None
    if pose is None or view.travel(pose, view, route.place_from_here) > allowed:
        return None
    pose = refine(source, target, pose, reaches=(1.0,))
    if has_rival(source, target, pose, verify(source, target, pose, both_ways=False)):
        return None
    surprising = view.travel(pose, view, route.place_from_here) > _BASIN * target.voxel
    return None if surprising and violation(view, place, pose) > ANOTHER_PLACE else pose


def recognise(view: View, place: Place) -> np.ndarray | None:
    """`place_from_scan` by a quick global search."""
    target = place.surface()
    source = prepare(view.xyz, target.voxel)
    best, *rivals = search(source, target, quick=True)
    trusted = judge(best, rivals, ("", ""))[0] >= 0.5 and not has_rival(
        source, target, best.pose, best.verdict, both_ways=True
    )
    return best.pose if trusted and violation(view, place, best.pose) < ANOTHER_PLACE else None


def register(ours: View | Place, place: Place) -> np.ndarray | None:
    """`place_from_ours` by the full global search, which takes seconds to fail."""
    view = ours if isinstance(ours, View) else ours.first_view
    found = align(ours.xyz if isinstance(ours, View) else ours.points(), place.points())
    if not found.ok or (view and violation(view, place, found.target_from_source) > ANOTHER_PLACE):
        return None
    return found.target_from_source


def violation(view: View, place: Place, place_from_scan: np.ndarray) -> float:
    """How much of a scan or of a place lies in the other's free space."""
    if place.first_view is None:
        return view.violation(place.surface(), np.linalg.inv(place_from_scan)) / _TRAFFIC
    ahead = place.first_view.violation(view.surface, place_from_scan)
    return max(ahead, view.violation(place.first_view.surface, np.linalg.inv(place_from_scan)))


def _fits(source: Surface, target: Surface, pose: np.ndarray | None) -> bool:
    return pose is not None and verify(source, target, pose, both_ways=False).confidence >= 0.7
