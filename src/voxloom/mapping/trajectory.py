"""SLAM: the front end and loop closure build a pose graph, and its optimum is the pose of every scan.

The map is the largest part of that graph. Runs that never join it are left unplaced.
"""

import logging
from dataclasses import dataclass, replace

import numpy as np

from voxloom.errors import InputError
from voxloom.geometry.poses import move
from voxloom.mapping.front_end import FrontEnd
from voxloom.mapping.loop_closure import LoopCloser
from voxloom.mapping.pose_graph import chained_poses, components, optimise
from voxloom.mapping.preprocessing import PreparedScan, prepare_scan
from voxloom.mapping.scans import InputScan, Scans
from voxloom.ops.runtime import prefetch
from voxloom.progress import progress

_log = logging.getLogger(__name__)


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

    def deskewed(self, index: int, scan: InputScan) -> InputScan:
        """By the motion that led to the scan, or else by the one that followed, if either was tracked."""
        for last in (index, index + 1):
            followed = 0 < last < len(self.poses) and self.statuses[last] in ("tracked", "uncertain")
            if followed and np.isfinite(self.poses[last - 1]).all():
                return scan.deskewed(np.linalg.solve(self.poses[last - 1], self.poses[last]), self.shares[last])
        return scan


def find_trajectory(scans: Scans, *, loop_closure: bool = True, deskew: bool = False) -> Trajectory:
    """Place every scan, in the unit of `scans`. The next one is read and prepared on a spare thread."""
    front_end, loop_closer = FrontEnd(len(scans), deskew=deskew), LoopCloser(close_loops=loop_closure)
    unreadable: dict[int, str] = {}

    def read(index: int) -> tuple[InputScan, PreparedScan | None] | None:
        try:
            scan, odometry = scans.read(index), front_end.odometry
        except InputError as error:
            unreadable[index] = str(error)
            return None
        return scan, prepare_scan(scan.xyz, odometry.local_map.surface.voxel) if odometry and not deskew else None

    with progress("Placing scans", len(scans)) as bar, prefetch(map(read, range(len(scans)))) as stream:
        for index, found in enumerate(stream):
            if found:
                scan, guessed_way = front_end.add(index, *found)
                assert front_end.odometry is not None
                loop_closer.add(index, scan, guessed_way, front_end.odometry)
            bar.advance(note=f"{len(loop_closer.edges)} returns to known places")
    return solve(front_end, loop_closer, unreadable)


def solve(front_end: FrontEnd, loop_closer: LoopCloser, unreadable: dict[int, str]) -> Trajectory:
    """The back end: optimise the largest part of the pose graph, and give each scan its status."""
    count = len(front_end.statuses)

    # Join runs to the largest part of the graph, for as long as that grows.
    while True:
        parts = components(count, [*front_end.edges, *loop_closer.edges])
        in_map = parts == np.bincount(parts, np.array(front_end.statuses) != "unreadable").argmax()
        if not loop_closer.join_runs(in_map):
            break
    steps, closures = ([edge for edge in edges if in_map[edge.a]] for edges in (front_end.edges, loop_closer.edges))

    # Optimise the graph of the map's scans.
    node = np.cumsum(in_map) - 1
    graph = [edge._replace(a=node[edge.a], b=node[edge.b]) for edge in (*steps, *closures)]
    poses = np.full((count, 4, 4), np.nan)
    poses[in_map], believed = optimise(chained_poses(in_map.sum(), graph), front_end.centres[in_map], graph)
    if not believed.all():
        _log.warning("%d loop closures disagreed with the rest, and were dropped.", (~believed).sum())
    closures = [edge for edge, kept in zip(closures, believed[len(steps) :], strict=True) if kept]

    # A pose is only as sure as its chain of firm links to the first scan.
    firm_links = [link for link in front_end.firm_links if in_map[link[0]]] + [(edge.a, edge.b) for edge in closures]
    statuses, reasons = _statuses(front_end, parts, components(count, firm_links), first=int(in_map.argmax()))
    return Trajectory(
        poses=poses,
        viewpoints=move(poses, front_end.viewpoints[:, None])[:, 0],
        statuses=statuses,
        reasons=unreadable | reasons,
        loops=[(edge.a, edge.b) for edge in closures if edge.doubtful],
        voxel=float(np.median(front_end.voxels)),
        shares=front_end.shares,
        firm_links=len(firm_links),
    )


def _statuses(
    front_end: FrontEnd, parts: np.ndarray, firm_parts: np.ndarray, first: int
) -> tuple[list[str], dict[int, str]]:
    """Each scan's status, and the reasons for doubts. The (N,) parts number the scans that any, or firm, edges tie."""
    statuses, reasons = list(front_end.statuses), dict[int, str]()
    statuses[first] = "tracked"
    for index, status in enumerate(statuses):
        if status == "unreadable":
            continue
        if parts[index] != parts[first]:
            statuses[index], run = "unplaced", np.flatnonzero(parts == parts[index])
            reasons[index] = front_end.failures.get(index, "No overlap was found between it and the map.")
            if len(run) > 1:
                reasons[index] = (
                    f"It is in a run of {len(run)} scans, from row {run[0]} to {run[-1]}, that meets the map nowhere. "
                    "Map those on their own."
                )
        elif status == "uncertain":
            reasons[index] = "Its surroundings do not fix the pose: they are bare, as in a corridor, or they repeat."
        elif firm_parts[index] != firm_parts[first]:
            statuses[index] = "uncertain"
            reasons[index] = "It fits its neighbours, but is tied to the first scan only through an uncertain one."
    return statuses, reasons
