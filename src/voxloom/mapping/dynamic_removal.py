"""Dynamic object removal, by a visibility check: points in space that scans shortly before or after saw through."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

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


class Sighted(NamedTuple):
    """A scan, ready to check others and to be checked."""

    scan: PlacedScan
    range_image: RangeImage | None
    cells: np.ndarray
    """(N,) the cell of each point, or -1 beyond the grid's reach."""
    rows: np.ndarray
    """(C,) a point of each cell."""


def sighted(scan: PlacedScan, voxel: float) -> Sighted:
    """All that can be done for a scan alone, and so on another thread. `voxel` is the scale of tracking."""
    table = VoxelTable(_CELL * voxel, room=len(scan.xyz))
    cells, rows = table.rows(scan.xyz), np.zeros(len(table) + 1, np.int64)
    rows[cells] = np.arange(len(cells))
    image = range_image(scan.xyz) if np.allclose(scan.viewpoint, scan.pose[:3, 3]) else None
    return Sighted(scan, image, cells, rows[:-1])


def with_motion(
    scans: Iterable[Sighted], voxel: float, movable: np.ndarray, skipped: int = 0
) -> Iterator[tuple[PlacedScan, np.ndarray | None]]:
    """Each scan with (N,) bool for its points on moving things, or None where too few scans could look at them.

    Args:
        scans: In the order of capture. Only a window of them is held.
        voxel: The scale of tracking.
        movable: (classes,) bool: those for which one scan that sees through them is evidence enough.
        skipped: How many of the first scans are only there to check the later ones.
    """
    window: deque[Sighted] = deque()
    done = skipped
    for each in scans:
        window.append(each)
        horizon = min(HORIZON, max(2, _HELD_POINTS // (2 * len(each.cells))))
        while len(window) - done > horizon:
            yield window[done].scan, _moving(window[done], _checking_scans(window, done, horizon), voxel, movable)
            done += 1
        while horizon < done <= len(window):
            window.popleft()
            done -= 1
    for position in range(done, len(window)):
        yield (
            window[position].scan,
            _moving(window[position], _checking_scans(window, position, horizon), voxel, movable),
        )


def _checking_scans(window: deque[Sighted], position: int, horizon: int) -> list[Sighted]:
    """Up to three scans on either side: a near one shares the view, and a far one gives slow things time to go."""
    chosen = set()
    for room in (-position, len(window) - 1 - position):
        reach = math.copysign(min(abs(room), horizon), room)
        chosen |= {position + round(share * reach) for share in (0.3, 0.6, 1.0)}
    return [window[each] for each in sorted(chosen - {position})]


def _moving(ours: Sighted, others: list[Sighted], voxel: float, movable: np.ndarray) -> np.ndarray | None:
    images = [(each.range_image, each.scan.pose) for each in others if each.range_image is not None]
    if len(images) < 2:
        return None

    # Check one point of each cell against each range image. A spare row takes those beyond the grid's reach.
    scan, _, cells, rows = ours
    xyz, counts = scan.xyz.take(rows, axis=0), np.zeros((len(rows), 2), np.int32)
    for image, pose in images:
        counts += image.check(xyz, np.linalg.solve(pose, scan.pose), _MARGIN * voxel)

    # A point has moved if enough scans saw through it, and few saw something there.
    (through, at), moving = counts.T, np.zeros(len(rows) + 1, bool)
    may_move = np.zeros(len(xyz), bool) if scan.labels is None else movable[scan.labels[rows]]
    seeds = (through >= np.where(may_move, 1, 2)) & (2 * through >= at)
    if seeds.any():
        # No ray passes the foot of a thing, so its neighbours go with it. Other scans fill in any ground that is lost.
        gaps = Tree(xyz[seeds]).query(xyz, 3, _NEAR * voxel)[0]
        doubted = may_move | (at <= through)
        moving[:-1] = np.isfinite(gaps[:, -1]) & (doubted | (gaps[:, 0] < _TOUCHING * voxel))
    return moving[cells] if moving.mean() < _MOST_MOVING else None
