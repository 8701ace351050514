"""Seeded rooms as people have them: with alcoves, partitions and slopes, thin furniture, and clutter on every top."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from voxloom.datasets.simulated.furniture import Part, parts_of

Shape = Literal["box", "cylinder", "ball"]
_THICKNESS = 0.12
_AGAINST_WALLS = ("cabinet", "cabinet", "sofa", "bed", "shelf", "shelf", "desk", "desk", "counter", "lamp", "plant")
_STANDING_FREE = ("table", "table", "chair", "chair", "stool", "crate", "crate", "plant", "sofa", "cabinet", "desk")
_CLASS_OF = {"shelf": "cabinet", "counter": "cabinet", "desk": "table", "stool": "chair"}


@dataclass(frozen=True)
class Solid:
    """A unit shape about the origin, stretched, turned and moved."""

    kind: str
    """A class's name, or `thing`, `picture`, `window` or `rug`."""
    finish: int
    """Solids with the same number look alike."""
    shape: Shape
    axes: np.ndarray
    """(3, 3) its sides, as columns."""
    centre: np.ndarray

    def bounds(self) -> np.ndarray:
        """(2, 3) lowest and highest coordinates."""
        return self.centre + np.outer([-0.5, 0.5], np.abs(self.axes).sum(axis=1))


class _Place(NamedTuple):
    """Where a piece stands. Its back is towards its own -y."""

    xy: np.ndarray
    yaw: float

    def moved(self, x: float, y: float, turn: float = 0.0) -> "_Place":
        cos, sin = np.cos(self.yaw), np.sin(self.yaw)
        return _Place(self.xy + np.array([cos * x - sin * y, sin * x + cos * y]), self.yaw + turn)


@dataclass
class FloorPlan:
    """Around the origin, with the floor at zero and z up."""

    size: np.ndarray
    solids: list[Solid] = field(default_factory=list)
    obstacles: list[np.ndarray] = field(default_factory=list)
    """The (2, 3) bounds of each inner wall and piece of furniture."""
    sights: list[np.ndarray] = field(default_factory=list)
    """Points that someone might walk around."""


def floor_plan(rng: np.random.Generator) -> FloorPlan:
    """A furnished room of 3 to 12 m."""
    length = np.exp(rng.uniform(np.log(3.2), np.log(12)))
    builder = _Builder(np.array([length, max(3, length * rng.uniform(0.45, 1)), rng.uniform(2.3, 3.3)]), rng)
    builder.build_shell()
    builder.decorate_walls()
    builder.furnish()
    return builder.plan


class _Builder:
    def __init__(self, size: np.ndarray, rng: np.random.Generator) -> None:
        self.plan, self.size, self.rng = FloorPlan(size), size, rng
        self.walls: list[tuple[_Place, float]] = []
        """The middle of each wall's face, and its length."""

    def finish(self) -> int:
        return int(self.rng.integers(2**31))

    def add(self, kind: str, finish: int, place: _Place, part: Part, shape: Shape = "box", tilt: float = 0.0) -> Solid:
        x, y, bottom, *sides = part
        axes = Rotation.from_euler("xz", (tilt, place.yaw)).as_matrix() * sides
        self.plan.solids.append(Solid(kind, finish, shape, axes, np.r_[place.moved(x, y).xy, bottom + sides[2] / 2]))
        return self.plan.solids[-1]

    def build_shell(self) -> None:
        rng, (length, width, height), paint = self.rng, self.size, self.finish()
        middle, plaster = _Place(np.zeros(2), 0.0), self.finish()
        self.add("floor", self.finish(), middle, (0, 0, -0.1, length, width, 0.1))
        self.add("ceiling", plaster, middle, (0, 0, height, length, width, 0.1))
        for side in range(4):
            along, across = (length, width) if side % 2 == 0 else (width, length)
            face = _Place(middle.xy, side * np.pi / 2).moved(0, -across / 2)
            own = paint if rng.random() < 0.75 else self.finish()
            self.add("wall", own, face, (0, -_THICKNESS / 2, 0, along, _THICKNESS, height))
            self.walls.append((face, along))
            self._vary_side(face, along, across, paint)
            if rng.random() < 0.06:
                self.add("ceiling", plaster, face, (0, 0, height - 0.8, along, 3, 1.6), tilt=rng.uniform(0.4, 0.8))

    def _vary_side(self, face: _Place, along: float, across: float, paint: int) -> None:
        """Perhaps a corner that is cut out or cut off, a partition with a doorway, a pillar, or a beam."""
        rng, height = self.rng, self.size[2]
        corner, choice = face.moved(along / 2, 0), rng.random()
        if choice < 0.2:
            wide, deep = rng.uniform(0.1, 0.45, 2) * (along, across)
            self._add_block(corner.moved(-wide / 2, deep / 2), wide, deep, paint)
        elif choice < 0.28:
            side = rng.uniform(0.2, 0.4) * min(along, across)
            self._add_block(corner.moved(0, 0, rng.uniform(0.5, 1.1)), 1.5 * side, 1.5 * side, paint)
        elif choice < 0.42 and along > 4.5:
            at, deep = rng.uniform(-0.25, 0.25) * along, rng.uniform(0.25, 0.7) * across
            self._add_block(face.moved(at, deep / 2), _THICKNESS, deep, paint)
            if rng.random() < 0.5:
                self.add("wall", paint, face, (at, across / 2, 2.05, _THICKNESS, across, height - 2.05))
        elif choice < 0.55:
            wide, deep = rng.uniform(0.2, 0.7, 2)
            place = face.moved(rng.uniform(-0.4, 0.4) * along, rng.choice([0, rng.uniform(0.2, 0.5) * across]))
            self._add_block(place, wide, deep, paint)
        elif choice < 0.62:
            self.add("ceiling", paint, face, (0, rng.uniform(0, across / 2), height - 0.3, along, 0.3, 0.3))

    def _add_block(self, place: _Place, wide: float, deep: float, paint: int) -> None:
        self.plan.obstacles.append(self.add("wall", paint, place, (0, 0, 0, wide, deep, self.size[2])).bounds())
        for side in range(4):
            along, across = (wide, deep) if side % 2 == 0 else (deep, wide)
            if along > 0.8:
                self.walls.append((place.moved(0, 0, side * np.pi / 2).moved(0, across / 2), along))

    def decorate_walls(self) -> None:
        """Skirting boards, pictures, windows, doors and radiators, which are all that stereo finds on a blank wall."""
        rng, trim, busy = self.rng, self.finish(), self.rng.uniform(0.1, 0.8)
        skirting = rng.uniform(0.05, 0.14) if rng.random() < 0.7 else 0
        for face, along in self.walls:
            if skirting:
                self.add("wall", trim, face, (0, 0, 0, along, 0.03, skirting))
            for _ in range(rng.poisson(busy * along)):
                kind = str(rng.choice(["picture", "picture", "picture", "window", "door", "thing"]))
                wide, tall, bottom = rng.uniform((0.15, 0.15, 0.8), (1.3, 1.0, 1.4))
                deep = rng.uniform(0.1, 0.5) if kind == "thing" else rng.uniform(0.01, 0.06)
                if kind == "door":
                    kind, wide, tall, bottom = "wall", 0.85, 2.0, 0.0
                at = rng.uniform(-0.5, 0.5) * max(0, along - wide)
                bottom = rng.uniform(0.1, 1.7) if kind == "thing" else bottom
                self.add("wall", trim, face, (at, 0, bottom - 0.04, wide + 0.08, 0.008, tall + 0.08))
                self.add(kind, self.finish(), face, (at, 0, bottom, wide, deep, tall))

    def furnish(self) -> None:
        rng, fullness = self.rng, self.rng.uniform(0.25, 1.3)
        for face, along in self.walls:
            for _ in range(rng.poisson(0.7 * fullness * along)):
                self._try_piece(str(rng.choice(_AGAINST_WALLS)), face.moved(rng.uniform(-0.5, 0.5) * along, 0), True)
        for _ in range(1 + rng.poisson(0.3 * fullness * self.size[0] * self.size[1])):
            self._try_piece(str(rng.choice(_STANDING_FREE)), self._anywhere(), False)
        for _ in range(rng.poisson(0.6)):
            wide, deep = rng.uniform(0.8, 3, 2)
            self.add("rug", self.finish(), self._anywhere(), (0, 0, 0, wide, deep, rng.uniform(0.005, 0.02)))
        for _ in range(rng.poisson(0.12 * fullness * self.size[0] * self.size[1])):
            self._add_thing(self._anywhere(), 0.0, 0.55)

    def _anywhere(self) -> _Place:
        yaw = self.rng.uniform(0, 2 * np.pi) if self.rng.random() < 0.5 else self.rng.integers(4) * np.pi / 2
        return _Place(self.rng.uniform(-0.45, 0.45, 2) * self.size[:2], yaw)

    def _try_piece(self, name: str, place: _Place, against_wall: bool) -> None:
        """Add a piece of furniture, with what stands on and around it, if there is room."""
        rng, parts = self.rng, _parts(name, self.rng)
        wide, deep = (max(2 * abs(part[axis]) + part[3 + axis] for part, _ in parts) for axis in (0, 1))
        tall = max(part[2] + part[5] for part, _ in parts)
        place = place.moved(0, deep / 2 + rng.uniform(0.02, 0.12)) if against_wall else place
        corners = np.array([place.moved(x * wide, y * deep).xy for x in (-0.5, 0.5) for y in (-0.5, 0.5)])
        low, high = corners.min(axis=0), corners.max(axis=0)
        slack = 0.3 if name == "chair" else 0.0  # Chairs are pushed under tables.
        if (np.abs(corners) > self.size[:2] / 2).any() or any(
            ((high - slack > other[0, :2]) & (low + slack < other[1, :2])).all() for other in self.plan.obstacles
        ):
            return
        self.plan.obstacles.append(np.array([[*low, 0], [*high, tall]]))
        self.plan.sights.append(np.r_[place.xy, min(0.7 * tall, 1.0)])
        kind = _CLASS_OF.get(name, "thing" if name in ("lamp", "plant", "crate") else name)
        finishes, messy = (self.finish(), self.finish()), rng.uniform(0, 9)
        for part, shape in parts:
            self.add(kind, finishes[int(max(part[3:5]) < 0.1)], place, part, shape)
            x, y, bottom, top_width, top_depth, thickness = part
            if kind in ("table", "cabinet", "bed", "sofa") and shape == "box" and min(top_width, top_depth) > 0.25:
                for _ in range(rng.poisson(messy * top_width * top_depth * (0.2 if kind in ("bed", "sofa") else 1))):
                    across, along = rng.uniform(-0.42, 0.42, 2)
                    self._add_thing(
                        place.moved(x + across * top_width, y + along * top_depth), bottom + thickness, 0.32
                    )
        if name == "desk" and rng.random() < 0.7:
            screen = place.moved(rng.uniform(-0.2, 0.2), -deep / 4, rng.normal(0, 0.3))
            self.add("thing", self.finish(), screen, (0, 0, tall + 0.1, rng.uniform(0.4, 0.7), 0.05, 0.35))
        for _ in range(rng.integers(5) if kind == "table" else 0):
            seat = place.moved(0, 0, rng.integers(2) * np.pi).moved(rng.uniform(-0.4, 0.4) * wide, -deep / 2 - 0.1)
            self._try_piece("chair", seat.moved(0, -rng.uniform(0, 0.3), rng.normal(0, 0.3)), False)

    def _add_thing(self, place: _Place, bottom: float, largest: float) -> None:
        rng = self.rng
        wide, deep, tall = largest * rng.uniform((0.2, 0.2, 0.03), 1)
        shapes: tuple[Shape, ...] = ("box", "box", "cylinder", "ball")
        place, tilt = place.moved(0, 0, rng.uniform(0, np.pi)), rng.normal(0, 0.4) * (rng.random() < 0.2)
        self.add("thing", self.finish(), place, (0, 0, bottom, wide, deep, tall), shapes[rng.integers(4)], tilt)


def _parts(name: str, rng: np.random.Generator) -> list[tuple[Part, Shape]]:
    if name == "lamp":
        tall, shade = rng.uniform((1.1, 0.2), (1.7, 0.45))
        stand = (0, 0, 0, 0.3, 0.3, 0.03), (0, 0, 0, 0.03, 0.03, tall), (0, 0, tall, shade, shade, 0.25)
        return [(part, "cylinder") for part in stand]
    if name == "plant":
        leaves = rng.uniform((-0.2, -0.2, 0.3, 0.1, 0.1, 0.1), (0.2, 0.2, rng.uniform(0.5, 1.4), 0.4, 0.4, 0.4), (7, 6))
        parts: list[tuple[Part, Shape]] = [(tuple(leaf), "ball") for leaf in leaves]
        return [((0, 0, 0, 0.3, 0.3, 0.35), "cylinder"), *parts]
    if name == "stool":
        wide, tall = rng.uniform((0.35, 0.4), (1.1, 0.8))
        stand = (0, 0, 0, 0.35, 0.35, 0.03), (0, 0, 0, 0.06, 0.06, tall), (0, 0, tall, wide, wide, 0.04)
        return [(part, "cylinder") for part in stand]
    boxes = _boxes(name, rng)
    return [(part, "box") for part in boxes] + [(part, "ball") for part in _cushions(name, boxes[0], rng)]


def _boxes(name: str, rng: np.random.Generator) -> list[Part]:
    if name == "shelf":
        wide, deep, tall = rng.uniform((0.6, 0.28, 0.8), (1.8, 0.45, 2.1))
        boards: list[Part] = [(0, 0, z, wide, deep, 0.025) for z in np.linspace(0.05, tall, int(tall / 0.36) + 1)]
        return [*boards, (-wide / 2, 0, 0, 0.025, deep, tall), (wide / 2, 0, 0, 0.025, deep, tall)]
    if name == "counter":
        wide = rng.uniform(1.2, 3.2)
        doors: list[Part] = [(x, 0.29, 0.12, 0.46, 0.02, 0.72) for x in np.arange(0.25 - wide / 2, wide / 2 - 0.2, 0.5)]
        above: list[Part] = [(0, -0.13, 1.45, wide, 0.35, 0.7)] * int(rng.random() < 0.6)
        return [(0, -0.02, 0, wide, 0.58, 0.87), (0, 0, 0.87, wide, 0.62, 0.04), *doors, *above]
    if name == "crate":
        wide, deep, tall = rng.uniform(0.25, (0.9, 0.7, 1.0))
        return [(0, 0, 0, wide, deep, tall)]
    if name in ("table", "desk", "chair"):
        ranges = ((0.4, 0.4, 0.42), (0.55, 0.55, 0.5)) if name == "chair" else ((0.7, 0.55, 0.68), (2.4, 1.1, 0.8))
        wide, deep, tall = rng.uniform(*ranges)
        tall *= 0.55 if name == "table" and rng.random() < 0.25 else 1
        leg, top, gap = rng.uniform((0.02, 0.02, 0), (0.07, 0.07, 0.25))
        legs: list[Part] = [
            (i * (wide - leg) / 2, j * (deep - leg) / 2, 0, leg, leg, tall) for i in (-1, 1) for j in (-1, 1)
        ]
        if name == "chair":
            legs += [(i * (wide - leg) / 2, (leg - deep) / 2, tall, leg, leg, 0.3) for i in (-1, 1)]
            legs.append((0, (top - deep) / 2, tall + gap, wide, top, rng.uniform(0.4, 0.6) - gap))
        if name == "desk" and rng.random() < 0.5:
            legs.append((wide / 2 - 0.2, 0, 0, 0.4, 0.9 * deep, tall - 0.02))
        return [(0, 0, tall, wide, deep, top), *legs]
    return parts_of(name, rng)


def _cushions(name: str, body: Part, rng: np.random.Generator) -> list[Part]:
    if name not in ("sofa", "bed"):
        return []
    wide, deep, tall = body[3:]
    low, high = (-wide / 3, -deep / 4, tall - 0.1, 0.3, 0.25, 0.2), (wide / 3, deep / 5, tall, 0.7, 0.6, 0.45)
    return [tuple(part) for part in rng.uniform(low, high, (rng.integers(4), 6))]
