"""A seeded drive round a simulated city block, in traffic."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.transform import Rotation

from voxloom.datasets.labelled import LabelledCloud
from voxloom.datasets.simulated.lidar import Lidar, Solid
from voxloom.datasets.simulated.streets import CLASSES, ROAD, UNSEEN_SEED, car, mirrored, street_side
from voxloom.geometry.poses import pose_of

_KERB, _LANE, _BEND = 6.5, 1.9, 7.0
_ONCOMING = 4


@dataclass(frozen=True)
class Sweep:
    scan: LabelledCloud
    moving: np.ndarray
    """(N,) bool: the points on cars that are driving."""


class Drive:
    """`drive[n]` is the n-th sweep. The car goes on round the block, and no two laps follow the same line.

    Args:
        seed: Picks the streets, none of which a simulated dataset trains on.
        lap: The number of sweeps in one lap.
        size: The length and width of the block between the middles of its streets, at least 42 m each.
        lidar: The scanner.
    """

    def __init__(
        self, seed: int = 0, lap: int = 300, size: tuple[float, float] = (90.0, 60.0), lidar: Lidar | None = None
    ) -> None:
        self.seed, self.lap, self.size, self.lidar = UNSEEN_SEED + seed, lap, size, lidar or Lidar()
        rng = np.random.default_rng([self.seed, 0])
        self._standing = [solid for side in range(4) for solid in self._street(side, rng)]
        self._cars = [car(rng, 0, 0) for _ in range(1 + _ONCOMING)]

    def __getitem__(self, index: int) -> Sweep:
        rng, pose = np.random.default_rng([self.seed, 1, index]), self.pose(index)
        driving = [replace(solid, label=solid.label + len(CLASSES)) for solid in self._traffic(index)]
        scan = self.lidar.scan([*self._standing, *driving], (ROAD, 0.2), pose, rng)
        return Sweep(LabelledCloud(scan.cloud, scan.labels % len(CLASSES)), scan.labels >= len(CLASSES))

    def pose(self, index: int) -> np.ndarray:
        """The (4, 4) `world_from_sensor`. The car changes speed, weaves in its lane, and rocks."""
        x, y, heading = self._along(self._laps(index), _LANE + 0.4 * math.sin(index * 0.071))
        rocking = 0.006 * math.sin(index * 0.47), 0.008 * math.sin(index * 0.31)
        rotation = Rotation.from_euler("xyz", [*rocking, heading]).as_matrix()
        return pose_of(rotation, (x, y, 1.75 + 0.02 * math.sin(index * 0.59)))

    def _laps(self, index: int) -> float:
        return (index + 4 * math.sin(index * 0.053)) / self.lap

    def _along(self, laps: float, outwards: float) -> tuple[float, float, float]:
        """The place and the heading after so many anticlockwise laps, in a lane so far outside the street's middle."""
        straights = [side + 2 * outwards - 2 * _BEND for side in self.size]
        lap_length = 2 * sum(straights) + math.tau * _BEND
        left, side = (laps * lap_length + straights[0] / 2) % lap_length, 0
        while left > (stretch := straights[side % 2] + math.pi / 2 * _BEND) and side < 3:
            left, side = left - stretch, side + 1
        straight, turn = straights[side % 2], max(0.0, left - straights[side % 2]) / _BEND
        x = min(left, straight) - straight / 2 + _BEND * math.sin(turn)
        y = -straights[1 - side % 2] / 2 - _BEND * math.cos(turn)
        return *_turned(x, y, side * math.pi / 2), side * math.pi / 2 + turn

    def _street(self, side: int, rng: np.random.Generator) -> list[Solid]:
        half, across = self.size[side % 2] / 2, self.size[1 - side % 2] / 2
        inner = street_side(rng, _KERB - half, half - _KERB, _KERB, depth=across - _KERB - 1.5)
        outer = map(mirrored, street_side(rng, -_KERB - half, half + _KERB, _KERB))
        heading = side * math.pi / 2
        return [_placed(solid, *_turned(0, -across, heading), heading) for solid in (*inner, *outer)]

    def _traffic(self, index: int) -> list[Solid]:
        """One car ahead, and some that come the other way."""
        places = [self._along(self._laps(index) + 14 / (2 * sum(self.size)), _LANE)]
        for number in range(_ONCOMING):
            x, y, heading = self._along((number + 0.4) / _ONCOMING - 0.83 * index / self.lap, -_LANE)
            places.append((x, y, heading + math.pi))
        return [_placed(solid, *place) for solids, place in zip(self._cars, places, strict=True) for solid in solids]


def _turned(x: float, y: float, angle: float) -> tuple[float, float]:
    return x * math.cos(angle) - y * math.sin(angle), x * math.sin(angle) + y * math.cos(angle)


def _placed(solid: Solid, x: float, y: float, heading: float) -> Solid:
    along, across = _turned(*solid.centre[:2], heading)
    return replace(solid, centre=(x + along, y + across, solid.centre[2]), yaw=solid.yaw + heading)
