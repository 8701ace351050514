"""Seeded offices, scanned from a tripod: a corridor with rooms of one size that differ only in their furniture."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
from scipy.spatial.transform import Rotation

from voxloom.datasets.simulated.lidar import Lidar, Solid
from voxloom.geometry.cloud import PointCloud
from voxloom.geometry.poses import pose_of

TRIPOD = Lidar(beams=150, columns=400, elevation=(math.radians(-60), math.radians(88)), max_range=50.0, noise=0.001)
_DOOR_HEIGHT, _CLEARANCE, _LONG_WALK = 2.1, 0.45, 4.0


class Office:
    """The seed picks every size. A station stands in the corridor near each door and each bend, and in each room.

    Args:
        seed: Picks the sizes, the furniture and where the tripod stands.
        rooms: How many lie along each straight part of the corridor, on each side that has any.
        bends: The radians by which the corridor turns left between its straight parts.
        both_sides: Whether there are rooms on the right too.
        furniture: The pieces in each room.
        wall: The walls' thickness in metres, in place of a drawn one.
    """

    def __init__(
        self,
        seed: int = 0,
        rooms: int = 3,
        *,
        bends: Sequence[float] = (),
        both_sides: bool = False,
        furniture: int = 4,
        wall: float | None = None,
    ) -> None:
        self.seed, self._rng, self._furniture = seed, np.random.default_rng([seed, 0]), furniture
        sizes = self._rng.uniform([3.5, 4.0, 2.6, 1.6, 0.85, 0.08], [6.5, 6.5, 3.4, 2.8, 1.2, 0.25])
        self._width, self._depth, self._height, corridor, self._door, drawn = sizes.tolist()
        self.wall = wall or drawn
        self._doors_at = self._rng.uniform(0.3 + self._door / 2, self._width - 0.3 - self._door / 2, 2)
        self.solids = [Solid("box", (0, 0, self._height + 0.1), (200, 200, 0.1), 0, 0.6)]
        self._places = list[np.ndarray]()

        start, heading, half = np.zeros(2), 0.0, (corridor + self.wall) / 2
        for before, after in itertools.pairwise([0.0, *bends, 0.0]):
            heading += before
            margins = [(self._depth + half) * abs(math.tan(turn / 2)) for turn in (before, after)]
            margins += self._rng.uniform(0.4, 1.5, 2)
            length = rooms * self._width + sum(margins)
            self._origin, self._heading = start, heading
            self._places += [self._world(margins[0] * 0.7, 0)] if margins[0] > _LONG_WALK else []
            for side in (1, -1):
                ends = side * half * math.tan(before / 2), length - side * half * math.tan(after / 2)
                lefts = margins[0] + self._width * np.arange(rooms if side > 0 or both_sides else 0)
                self._side(side, half, ends, lefts)
            for x in [x for x, turn in ((0.0, before), (length, after)) if not turn]:
                self._wall((x, -half), (x, half))
            self._places += [self._world(length - margins[1] * 0.7, 0)] if margins[1] > _LONG_WALK else []
            self._places += [self._world(length, 0)] if after else []
            start = self._world(length, 0)
        self.poses = np.array([self._tripod(place) for place in self._places])
        """(N, 4, 4) `world_from_station`, in the order of walking."""

    def __len__(self) -> int:
        return len(self.poses)

    def scan(self, index: int, lidar: Lidar = TRIPOD, visitors: Sequence[Solid] = ()) -> PointCloud:
        """What a station sees, in its own frame. `visitors` are there for this scan alone."""
        rng = np.random.default_rng([self.seed, 1, index])
        return lidar.scan([*self.solids, *visitors], (0, 0.3), self.poses[index], rng).cloud

    def _side(self, side: int, half: float, ends: tuple[float, float], lefts: np.ndarray) -> None:
        """One wall of the corridor with the rooms behind it, which begin at (R,) `lefts`."""
        front, back, x = side * half, side * (half + self._depth), ends[0]
        for left in lefts:
            door = left + self._doors_at[int(side < 0)]
            self._wall((x, front), (door - (self._door + self.wall) / 2, front))
            x = door + (self._door + self.wall) / 2
            self._wall((door - self._door / 2, front), (door + self._door / 2, front), _DOOR_HEIGHT)
            self._wall((left, front), (left, back))
            outside = door + self._rng.uniform(-0.5, 0.5), self._rng.uniform(-0.3, 0.3)
            inside = np.clip(door + self._rng.uniform(-0.7, 0.7), left + 0.7, left + self._width - 0.7)
            station = inside, front + side * self._rng.uniform(1.0, self._depth / 2)
            self._places += [self._world(*outside), self._world(*station)]
            self._furnish((left, min(front, back)), station, (door, front))
        self._wall((x, front), (ends[1], front))
        if len(lefts):
            right = lefts[-1] + self._width
            self._wall((right, front), (right, back))
            self._wall((lefts[0], back), (right, back))

    def _furnish(self, corner: tuple[float, float], *kept_clear: tuple[float, float]) -> None:
        placed = 0
        while placed < self._furniture:
            size = self._rng.uniform([0.2, 0.2, 0.25], [0.8, 0.45, 1.0])
            reach = math.hypot(*size[:2])
            x, y = corner + self._rng.uniform(reach, np.array([self._width, self._depth]) - reach)
            if all(math.dist((x, y), place) > reach + _CLEARANCE for place in kept_clear):
                yaw = self._heading + self._rng.choice([0, math.pi / 2, self._rng.uniform(0, math.pi)])
                centre = (*self._world(x, y), size[2])
                self.solids.append(Solid("cylinder" if placed % 4 == 3 else "box", centre, tuple(size), 1, 0.4, yaw))
                placed += 1

    def _wall(self, start: tuple[float, float], end: tuple[float, float], bottom: float = 0.0) -> None:
        (x, y), (dx, dy) = np.add(start, end) / 2, np.abs(np.subtract(end, start)) + self.wall
        centre = (*self._world(x, y), (bottom + self._height) / 2)
        self.solids.append(Solid("box", centre, (dx / 2, dy / 2, (self._height - bottom) / 2), 0, 0.7, self._heading))

    def _world(self, x: float, y: float) -> np.ndarray:
        cos, sin = math.cos(self._heading), math.sin(self._heading)
        return self._origin + np.array([cos * x - sin * y, sin * x + cos * y])

    def _tripod(self, place: np.ndarray) -> np.ndarray:
        """At any heading, and levelled by eye."""
        angles = [*self._rng.normal(0, math.radians(0.7), 2), self._rng.uniform(0, math.tau)]
        return pose_of(Rotation.from_euler("xyz", angles).as_matrix(), [*place, self._rng.uniform(1.3, 1.7)])
