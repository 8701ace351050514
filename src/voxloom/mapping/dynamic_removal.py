"""Dynamic object removal, by a visibility check: points in space that scans shortly before or after saw through."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from voxloom.ops.spatial import Tree, VoxelTable
from voxloom.register.classical.visibility import RangeImage, range_image

HORIZON, _HELD_POINTS = 16, 8_000_000
"""A scan is compared with those up to this many before and after it, or fewer if they would hold more points."""
_MOST_MOVING = 0.3
"""If more of a scan seems to have moved, its pose or its origin is the likelier cause."""
_CELL, _MARGIN, _TOUCHING, _NEAR = 0.5, 0.5, 0.9, 2.5
"""In tracking voxels."""


@dataclass(frozen=True, eq=False)
class PlacedScan:
    """A scan's valid points, in its own frame."""

    pose: np.ndarray
    viewpoint: np.ndarray
    """In the map."""
    xyz: np.ndarray
    values: np.ndarray
    """(N, C) to be averaged in the map."""
    labels: np.ndarray | None
    """(N,) a model's."""
    own_labels: np.ndarray | None = None
    """(N,) those in the scan's file."""
    sides: np.ndarray | None = None
    """(N,) for a station, a number for the way that each point's surface faces in the map."""

    @cached_property
    def range_image(self) -> RangeImage | None:
        return range_image(self.xyz) if np.allclose(self.viewpoint, self.pose[:3, 3]) else None


def with_motion(
    scans: Iterable[PlacedScan], voxel: float, movable: np.ndarray, skipped: int = 0
) -> Iterator[tuple[PlacedScan, np.ndarray | None]]:
    """Each scan with (N,) bool for its points on moving things, or None where too few scans could look at them.

    Args:
        scans: In the order of capture. Only a window of them is held.
        voxel: The scale of tracking.
        movable: (classes,) bool: those for which one scan that sees through them is evidence enough.
        skipped: How many of the first scans are only there to check the later ones.
    """
    window: deque[PlacedScan] = deque()
    done = skipped
    for scan in scans:
        window.append(scan)
        horizon = min(HORIZON, max(2, _HELD_POINTS // (2 * len(scan.xyz))))
        while len(window) - done > horizon:
            yield window[done], _moving(window[done], _checking_scans(window, done, horizon), voxel, movable)
            done += 1
        while horizon < done <= len(window):
            window.popleft()
            done -= 1
    for position in range(done, len(window)):
        yield window[position], _moving(window[position], _checking_scans(window, position, horizon), voxel, movable)


def _checking_scans(window: deque[PlacedScan], position: int, horizon: int) -> list[PlacedScan]:
    """Up to three scans on either side: a near one shares the view, and a far one gives slow things time to go."""
    chosen = set()
    for room in (-position, len(window) - 1 - position):
        reach = math.copysign(min(abs(room), horizon), room)
        chosen |= {position + round(share * reach) for share in (0.3, 0.6, 1.0)}
    return [window[each] for each in sorted(chosen - {position})]


def _moving(scan: PlacedScan, others: list[PlacedScan], voxel: float, movable: np.ndarray) -> np.ndarray | None:
    images = [(each.range_image, each.pose) for each in others if each.range_image is not None]
    if len(images) < 2:
        return None

    # Check one point of each cell against each range image. A spare row takes those beyond the table's reach.
    table = VoxelTable(_CELL * voxel)
    cells, rows = table.rows(scan.xyz), np.zeros(len(table) + 1, np.int64)
    rows[cells] = np.arange(len(cells))
    xyz, counts = scan.xyz.take(rows[:-1], axis=0), np.zeros((len(table), 2), np.int32)
    for image, pose in images:
        counts += image.check(xyz, np.linalg.solve(pose, scan.pose), _MARGIN * voxel)

    # A point has moved if enough scans saw through it, and few saw something there.
    (through, at), moving = counts.T, np.zeros(len(table) + 1, bool)
    may_move = np.zeros(len(xyz), bool) if scan.labels is None else movable[scan.labels[rows[:-1]]]
    seeds = (through >= np.where(may_move, 1, 2)) & (2 * through >= at)
    if seeds.any():
        # No ray passes the foot of a thing, so its neighbours go with it. Other scans fill in any ground that is lost.
        gaps = Tree(xyz[seeds]).query(xyz, 3, _NEAR * voxel)[0]
        doubted = may_move | (at <= through)
        moving[:-1] = np.isfinite(gaps[:, -1]) & (doubted | (gaps[:, 0] < _TOUCHING * voxel))
    return moving[cells] if moving.mean() < _MOST_MOVING else None
