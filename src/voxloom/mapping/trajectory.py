"""The pose of every scan: odometry, tied together wherever a place is seen again, and then optimised as a graph.

A scan that odometry cannot place starts a new run. Runs join when one recognises a place of another, and those that
never join the largest are left unplaced.
"""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order, connected_components

from voxloom.errors import InputError
from voxloom.geometry.rigid import move
from voxloom.mapping import submaps as places
from voxloom.mapping.odometry import Fit, Odometry, View, view_of
from voxloom.mapping.pose_graph import Edge, optimise
from voxloom.mapping.scans import Scan, Scans
from voxloom.mapping.submaps import Place, Route
from voxloom.ops.runtime import ahead
from voxloom.progress import progress, track

_log = logging.getLogger(__name__)

_SPACING = 0.5
"""The distance between places, in radii of a scan."""
_RECENT = 6.0
"""A place is no loop until the sensor has gone on this many spacings, since odometry still remembers it."""
_NOISE = 0.05
"""A fit's deviation, in voxels."""
_LAST_TRIES = 6
_UNCERTAIN = "Its surroundings do not fix the pose: they are bare, as in a corridor, or they repeat."
_BEYOND_A_DOUBT = "It fits its neighbours, but is tied to the first scan only through one whose pose is uncertain."


@dataclass(frozen=True)
class Trajectory:
    poses: np.ndarray
    """(N, 4, 4) `first_from_scan`, and NaN for a scan without one."""
    viewpoints: np.ndarray
    """(N, 3) where each scan was taken from, in the map."""
    statuses: list[str]
    reasons: dict[int, str]
    loops: list[tuple[int, int]]
    voxel: float
    """The usual scale of tracking."""
    shares: np.ndarray
    """(N,) how much of the time since the scan before each sweep took."""
    firm_links: int
    """How many pairs of placed scans fix each other's pose."""

    def scaled(self, factor: float) -> "Trajectory":
        poses = self.poses.copy()
        poses[:, :3, 3] *= factor
        return replace(self, poses=poses, viewpoints=self.viewpoints * factor, voxel=self.voxel * factor)

    def deskewed(self, index: int, scan: Scan) -> Scan:
        """By the motion that led to the scan, or else by the one that followed, if either was tracked."""
        for last in (index, index + 1):
            followed = 0 < last < len(self.poses) and self.statuses[last] in ("tracked", "uncertain")
            if followed and np.isfinite(self.poses[last - 1]).all():
                return scan.deskewed(np.linalg.solve(self.poses[last - 1], self.poses[last]), self.shares[last])
        return scan


def find_trajectory(scans: Scans, *, loop_closure: bool = True, deskew: bool = False) -> Trajectory:
    follower = _Follower(len(scans), loop_closure, deskew)

    def prepared(index: int) -> tuple[Scan, View | None] | str:
        try:
            scan, voxel = scans.read(index), follower.voxel
        except InputError as error:
            return str(error)
        return scan, None if deskew or voxel is None else view_of(scan.xyz, voxel)

    with progress("Placing scans", len(scans)) as bar, ahead(map(prepared, range(len(scans)))) as stream:
        for index, found in enumerate(stream):
            if isinstance(found, str):
                follower.reasons[index] = found
            else:
                follower.add(index, *found)
            bar.advance(note=f"{len(follower.closures)} returns to known places")
    return follower.finish()


class _Follower:
    def __init__(self, count: int, loop_closure: bool, deskew: bool) -> None:
        self.statuses, self.reasons = ["unreadable"] * count, dict[int, str]()
        self.centres, self.viewpoints, self.voxels = np.zeros((count, 3)), np.zeros((count, 3)), list[float]()
        self.steps, self.closures, self.places = list[Edge](), list[Edge](), list[Place]()
        self._loop_closure, self._deskew, self._last, self._travelled = loop_closure, deskew, -1, 0.0
        self.shares, self._failures = np.ones(count), dict[int, str]()
        self.firm_links = list[tuple[int, int]]()
        """The pairs of scans whose relative pose odometry has checked."""
        self._firm_scan: tuple[int, int]
        """The last scan that the local map is firmly tied to, and the odometry's count of doubts then."""
        self._last_scan: Scan
        self._odometry: Odometry | None = None
        self._unfinished: Place | None = None
        """The newest place. It takes the local map only when the sensor moves on, and has seen it from all sides."""
        self._lost_at: Place | None = None
        self._anchor: Place
        self._anchor_from_run: np.ndarray
        self._stop: tuple[View, np.ndarray]
        self._way = 0.0
        """Since the anchor was last measured."""

    @property
    def voxel(self) -> float | None:
        """The present scale of tracking."""
        return self._odometry.map.surface.voxel if self._odometry else None

    def add(self, index: int, scan: Scan, early: View | None = None) -> None:
        """`early` is a view of the scan that was made in advance. It is used if the scale has not changed since."""
        located = self._odometry and self._locate(index, scan, early, self._odometry)
        if self._odometry and located:
            view = located[0]
            self._follow(index, *located, self._odometry)
        else:
            view = view_of(scan.xyz)
            self._failures |= {index: self._odometry.failure.reason} if self._odometry else {}
            self._begin(index, view)
        self.centres[index], self.viewpoints[index] = view.centre, view.viewpoint
        self._last, self._last_scan = index, scan
        self.voxels.append(view.surface.voxel)

    def _locate(self, index: int, scan: Scan, early: View | None, odometry: Odometry) -> tuple[View, Fit] | None:
        voxel, motion, steps = odometry.map.surface.voxel, odometry.motion, index - self._last
        if self._deskew and (share := scan.share_since(self._last_scan)):
            self.shares[index] = min(1.0, share * steps)
        steady = scan.deskewed(motion, self.shares[index]) if self._deskew and motion is not None else scan
        view = early if early and early.surface.voxel == voxel else view_of(steady.xyz, voxel)
        fit = odometry.locate(view, steps)
        if self._deskew and steps == 1 and (motion is None or not fit or fit.how == "tracked"):
            # A sweep that is deskewed wrongly may fit too poorly to be trusted, yet well enough to tell its motion.
            found = np.linalg.solve(odometry.pose, fit.pose) if fit else odometry.failure.target_from_source
            if motion is None:
                odometry.revise(view_of(self._last_scan.deskewed(found, self.shares[index]).xyz, voxel), found)
            if motion is None or not fit or view.travel(found, view, motion) > 0.5 * voxel:
                again = view_of(scan.deskewed(found, self.shares[index]).xyz, voxel)
                view, fit = (again, better) if (better := odometry.locate(again)) else (view, fit)
        return (view, fit) if fit else None

    def _follow(self, index: int, view: View, fit: Fit, odometry: Odometry) -> None:
        way, voxel = view.travel(fit.pose, odometry.view, odometry.pose), view.surface.voxel
        spacing = _SPACING * view.radius
        # Errors add up along the way, so a sensor that stands still takes no share of a loop's correction.
        deviation = way + voxel if fit.how == "uncertain" else _NOISE * voxel * math.sqrt(min(1, way / spacing) + 1e-3)
        self.steps.append(Edge(self._last, index, np.linalg.solve(odometry.pose, fit.pose), deviation, view.radius))
        self.statuses[index] = fit.how
        if fit.how == "uncertain":
            self.reasons[index] = _UNCERTAIN
        else:
            if self._firm_scan[1] == odometry.doubts:
                self.firm_links.append((self._firm_scan[0], index))
            self._firm_scan = index, odometry.doubts
        odometry.accept(view, fit, index - self._last)
        if fit.how == "uncertain" and odometry.doubts > self._firm_scan[1]:
            self._firm_scan = index, odometry.doubts
        self._way += way / places.DRIFT if fit.how == "uncertain" else 0.0
        if (stretch := view.travel(odometry.pose, *self._stop)) > spacing:
            self._way, self._travelled = self._way + stretch, self._travelled + stretch
            self._look_around(index, view, odometry)

    def _begin(self, index: int, view: View) -> None:
        """Start a run, and look for its first scan where tracking was last lost and in the places most like it."""
        self._finish_place()
        mark = places.signature(view)
        searched = self._anchor if self.places else None  # By odometry, just now.
        ranked = sorted((place for place in self.places if place is not searched), key=lambda p: _unlike(p, mark))
        if self._odometry and self.steps and self.steps[-1].b == self._last:
            self._lost_at = searched
        self._odometry, self.statuses[index] = Odometry(view), "recovered" if self.places else "tracked"
        new = self._add_place(index, view, np.eye(4))
        new.first_view, self._firm_scan = view.thinned(), (index, 0)
        for place in dict.fromkeys([self._lost_at, *ranked[:2]]):
            if place and place is not searched and (pose := places.register(view, place)) is not None:
                self._close(place, index, pose, view, doubtful=False)
                place.link(new, pose, 0.0)
                break

    def _look_around(self, index: int, view: View, odometry: Odometry) -> None:
        """Tie the scan to a known place if one is near, and make it a place unless that one is right here."""
        self._finish_place()
        anchor, anchor_from_scan, way = self._anchor, self._anchor_from_run @ odometry.pose, self._way
        routes, spacing = places.routes(anchor, anchor_from_scan, way), _SPACING * view.radius
        found = self._revisit(view, routes, spacing) if self._loop_closure else None
        joined = self._join(view, routes) if not found and len(routes) < len(self.places) else None
        if known := found or joined:
            self._close(known[0], index, known[1], view, doubtful=bool(found))
            anchor.link(known[0], anchor_from_scan @ np.linalg.inv(known[1]), way)
            anchor, anchor_from_scan, way = *known, 0.0
        elif not self._loop_closure and (near := self._near(view, routes, spacing)):
            anchor, anchor_from_scan, way = near[0], *routes[near[0]]
            known = anchor, anchor_from_scan
        if known and _distance(view, *known) < spacing:
            self._anchor, self._anchor_from_run = anchor, anchor_from_scan @ np.linalg.inv(odometry.pose)
            self._stop, self._way = (view, odometry.pose), 0.0
        else:
            anchor.link(self._add_place(index, view, odometry.pose), anchor_from_scan, way)

    def _near(self, view: View, routes: dict[Place, Route], spacing: float) -> list[Place]:
        """Old places that the sensor may be at, the nearest first."""
        gaps = {
            place: gap
            for place, route in routes.items()
            if self._travelled - place.travelled > _RECENT * spacing
            and (gap := _distance(view, place, route.place_from_here)) < 1.5 * spacing + places.DRIFT * route.way
        }
        return sorted(gaps, key=gaps.__getitem__)

    def _revisit(self, view: View, routes: dict[Place, Route], spacing: float) -> tuple[Place, np.ndarray] | None:
        near, mark = self._near(view, routes, spacing), places.signature(view)
        for place in dict.fromkeys([*near[:1], *sorted(near, key=lambda place: _unlike(place, mark))[:1]]):
            if (pose := places.revisit(view, place, routes[place])) is not None:
                return place, pose
        return None

    def _join(self, view: View, routes: dict[Place, Route]) -> tuple[Place, np.ndarray] | None:
        """Try a place of another run, if the scan looks more like it than any that has failed there."""
        mark = places.signature(view)
        others = [place for place in self.places if place not in routes and _unlike(place, mark) < place.nearest_miss]
        if place := min(others, key=lambda place: _unlike(place, mark), default=None):
            if (pose := places.recognise(view, place)) is not None:
                return place, pose
            place.nearest_miss = _unlike(place, mark)
        return None

    def _add_place(self, index: int, view: View, pose: np.ndarray) -> Place:
        self._anchor = self._unfinished = Place(
            index, view.centre, view.radius, places.signature(view), self._travelled
        )
        self._anchor_from_run, self._stop, self._way = np.linalg.inv(pose), (view, pose), 0.0
        self.places.append(self._anchor)
        return self._anchor

    def _finish_place(self) -> None:
        if self._unfinished and self._odometry:
            self._unfinished.keep(self._odometry.map.surface, self._anchor_from_run)
            self._unfinished.extended = self._last > self._unfinished.scan
        self._unfinished = None

    def _close(self, place: Place, index: int, pose: np.ndarray, view: View, *, doubtful: bool) -> None:
        self.closures.append(Edge(place.scan, index, pose, _NOISE * view.surface.voxel, view.radius, doubtful))

    def finish(self) -> Trajectory:
        self._finish_place()
        self._join_the_rest()
        edges = [*self.steps, *self.closures]
        members = np.flatnonzero(self._largest())
        number = {scan: node for node, scan in enumerate(members.tolist())}
        edges = [edge._replace(a=number[edge.a], b=number[edge.b]) for edge in edges if edge.a in number]
        solved, believed = optimise(_chained(len(members), edges), self.centres[members], edges)
        if not believed.all():
            _log.warning("%d loop closures disagreed with the rest, and were dropped.", (~believed).sum())
        poses = np.full((len(self.statuses), 4, 4), np.nan)
        poses[members] = solved
        self._settle_statuses(set(number))
        steps = sum(edge.a in number for edge in self.steps)
        closed = [edge for edge, kept in zip(edges[steps:], believed[steps:], strict=True) if kept]
        links = self._mark_doubts([(members[edge.a], members[edge.b]) for edge in closed], members)
        loops = [(edge.a, edge.b) for edge, kept in zip(edges, believed, strict=True) if edge.doubtful and kept]
        pairs = [(int(members[a]), int(members[b])) for a, b in loops]
        viewpoints = move(poses, self.viewpoints[:, None])[:, 0]
        return Trajectory(
            poses, viewpoints, self.statuses, self.reasons, pairs, float(np.median(self.voxels)), self.shares, links
        )

    def _settle_statuses(self, placed: set[int]) -> None:
        groups = self._groups()
        for index, status in enumerate(self.statuses):
            if index not in placed and status != "unreadable":
                run, self.statuses[index] = np.flatnonzero(groups == groups[index]), "unplaced"
                alone = self._failures.get(index, "No overlap was found between it and the map.")
                apart = (
                    f"It is in a run of {len(run)} scans, from row {run[0]} to {run[-1]}, that meets the map nowhere."
                )
                self.reasons[index] = alone if len(run) == 1 else f"{apart} Map those on their own."
        self.statuses[min(placed)] = "tracked"

    def _mark_doubts(self, closures: list[tuple[int, int]], placed: np.ndarray) -> int:
        """A pose is only as sure as its chain of links to the first scan. Returns how many firm links the map has."""
        links = [link for link in (*self.firm_links, *closures) if self.statuses[link[0]] != "unplaced"]
        groups = connected_components(_adjacency(len(self.statuses), links), directed=False)[1]
        for index in placed.tolist():
            if groups[index] != groups[placed[0]] and self.statuses[index] != "uncertain":
                self.statuses[index], self.reasons[index] = "uncertain", _BEYOND_A_DOUBT
        self.reasons.pop(int(placed[0]), None)
        return len(links)

    def _groups(self) -> np.ndarray:
        """(N,) a number for each set of scans that are tied together."""
        return connected_components(_adjacency(len(self.statuses), [*self.steps, *self.closures]), directed=False)[1]

    def _largest(self) -> np.ndarray:
        """(N,) bool: the largest such set; the earliest, among equals."""
        groups = self._groups()
        return groups == np.bincount(groups, np.array(self.statuses) != "unreadable").argmax()

    def _join_the_rest(self) -> None:
        """Search in full between each run that is still apart and the places of the largest that look most like it."""
        tried, grown = set[tuple[Place, Place]](), True
        while grown:
            grown, main = False, self._largest()
            inside = [place for place in self.places if main[place.scan]]
            runs = {frozenset(places.routes(place, np.eye(4), 0.0)) for place in self.places if not main[place.scan]}
            for run in track(sorted(runs, key=lambda run: min(place.scan for place in run)), "Joining runs"):
                pairs = [(ours, theirs) for ours in run for theirs in inside]
                pairs.sort(key=lambda pair: (_unlike(pair[1], pair[0].signature), pair[0].scan))
                for ours, theirs in (pair for pair in pairs[:_LAST_TRIES] if pair not in tried):
                    tried.add((ours, theirs))
                    if (pose := places.register(ours, theirs)) is not None:
                        deviation = _NOISE * ours.surface().voxel
                        self.closures.append(Edge(theirs.scan, ours.scan, pose, deviation, ours.radius))
                        theirs.link(ours, pose, 0.0)
                        grown = True
                        break


def _unlike(place: Place, signature: np.ndarray) -> float:
    return float(np.linalg.norm(place.signature - signature))


def _distance(view: View, place: Place, place_from_scan: np.ndarray) -> float:
    return float(np.linalg.norm(move(place_from_scan, view.centre[None]) - place.centre))


def _adjacency(count: int, edges: Sequence[tuple[Any, ...]]) -> sparse.csr_array:
    pairs = np.array([edge[:2] for edge in edges], np.int32).reshape(-1, 2)
    return sparse.csr_array((np.ones(len(pairs)), tuple(pairs.T)), (count, count))


def _chained(count: int, edges: list[Edge]) -> np.ndarray:
    """(count, 4, 4) poses by multiplying the edges that are not in doubt, outwards from the first scan."""
    firm = [edge for edge in edges if not edge.doubtful]
    between = {(edge.a, edge.b): edge.a_from_b for edge in firm}
    order, parents = breadth_first_order(_adjacency(count, firm), 0, directed=False)
    poses = np.tile(np.eye(4), (count, 1, 1))
    for node in order[1:].tolist():
        parent = int(parents[node])
        step = between[parent, node] if (parent, node) in between else np.linalg.inv(between[node, parent])
        poses[node] = poses[parent] @ step
    return poses
