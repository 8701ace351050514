"""Seeded buildings and vehicles for simulated airborne surveys: houses, blocks with courtyards, towers and halls."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

Roof = Literal["flat", "gable", "hip", "shed", "barrel", "sawtooth"]


@dataclass(frozen=True)
class Block:
    """A box under a roof, in metres."""

    centre: tuple[float, float]
    half_size: tuple[float, float]
    heading: float
    eaves: float
    """Their height above `base`."""
    roof: Roof = "flat"
    pitch: float = 0.0
    base: float = 0.0

    def local(self, xy: np.ndarray) -> np.ndarray:
        """(N, 2) along and across it, from its centre."""
        cos, sin = math.cos(self.heading), math.sin(self.heading)
        return (xy - self.centre) @ np.array([[cos, -sin], [sin, cos]])

    def place(self, local: np.ndarray) -> np.ndarray:
        cos, sin = math.cos(self.heading), math.sin(self.heading)
        return local @ np.array([[cos, sin], [-sin, cos]]) + self.centre

    def outside(self, xy: np.ndarray) -> np.ndarray:
        """(N,) how far points are beyond its walls; negative inside."""
        return (np.abs(self.local(xy)) - self.half_size).max(axis=1)

    def altitude(self, xy: np.ndarray) -> np.ndarray:
        """(N,) of the roof over points inside it."""
        (along, across), (length, width) = self.local(xy).T, self.half_size
        rises = {
            "flat": np.where(self.outside(xy) > -0.35, 0.6, 0.0),  # Its pitch is that of a parapet.
            "gable": width - np.abs(across),
            "hip": np.minimum(width - np.abs(across), length - np.abs(along)),
            "shed": 0.3 * (width + across),
            "barrel": 0.6 * width * (1 - (across / width) ** 2),
            "sawtooth": along % 7.0,
        }
        return self.base + self.eaves + self.pitch * rises[self.roof]


def _part(main: Block, offset: np.ndarray, half_size: np.ndarray, **changes: object) -> Block:
    x, y = main.place(offset[None])[0]
    return replace(main, centre=(x, y), half_size=(half_size[0], half_size[1]), **changes)  # type: ignore[arg-type]


def _rooftop(rng: np.random.Generator, main: Block, count: int, largest: float) -> list[Block]:
    """Chimneys, dormers and machinery."""
    parts = []
    for _ in range(count):
        offset = rng.uniform(-0.75, 0.75, 2) * main.half_size
        eaves = float(main.altitude(main.place(offset[None]))[0]) - main.base + rng.uniform(0.4, 2.2)
        parts.append(_part(main, offset, rng.uniform(0.3, largest, 2), eaves=eaves, roof="flat", pitch=0.0))
    return parts


def building(rng: np.random.Generator, kind: str, centre: np.ndarray, heading: float) -> list[Block]:
    """The blocks of a `house`, `shed`, `terrace`, `court`, `tower` or `hall`. The first spans most of its plot."""
    sizes = {
        "shed": ((1.5, 1.3, 2.0), (4, 3, 3.2)),
        "house": ((4, 3, 2.4), (9, 6, 7.5)),
        "terrace": ((12, 4.5, 5), (40, 8, 20)),
        "court": ((16, 14, 8), (40, 32, 24)),
        "tower": ((8, 7, 18), (25, 13, 70)),
        "hall": ((18, 12, 4), (95, 60, 15)),
    }
    length, width, eaves = rng.uniform(*sizes[kind])
    roofs: list[Roof] = (
        ["flat", "flat", "gable", "barrel", "sawtooth"] if kind == "hall" else ["gable", "gable", "hip", "flat", "shed"]
    )
    roof: Roof = "flat" if kind == "tower" else roofs[rng.integers(len(roofs))]
    pitch = rng.uniform(0.05, 0.35) if kind == "hall" else rng.uniform(0.2, 1.2)
    main = Block(
        (centre[0], centre[1]), (length, width), heading, eaves, roof, pitch * (roof != "flat" or rng.random() < 0.5)
    )
    if kind == "court":
        wing = rng.uniform(4, 7)
        sides = [
            _part(main, np.array([0, s * (width - wing)]), np.array([length, wing]), eaves=eaves + rng.normal(0, 1.5))
            for s in (-1, 1)
        ]
        ends = [
            _part(main, np.array([s * (length - wing), 0]), np.array([width, wing]), heading=heading + math.pi / 2)
            for s in (-1, 1)
        ]
        return [*sides, *ends[: rng.integers(1, 3)]]
    parts = [
        main,
        *_rooftop(rng, main, int(rng.integers(14 if kind == "hall" else 4)), 2.5 if kind in ("hall", "tower") else 0.9),
    ]
    for _ in range(rng.integers(0, 3) * (kind != "shed")):  # Wings, garages and porches.
        offset = rng.uniform(-1, 1, 2) * main.half_size
        axis = rng.integers(2)
        offset[axis] = math.copysign(main.half_size[axis], offset[axis])
        half_size = np.maximum(rng.uniform(0.3, 0.9, 2) * width, 1.5)
        annex = {"eaves": max(2.2, eaves * rng.uniform(0.3, 1.1)), "roof": ("flat", "gable", "shed")[rng.integers(3)]}
        parts.append(_part(main, offset, half_size, heading=heading + math.pi / 2, **annex))
    return parts


def vehicle(rng: np.random.Generator, centre: np.ndarray, heading: float) -> Block:
    """A car or a van; or a hedge or a garden wall, which are no more ground than those."""
    if rng.random() < 0.25:
        return Block((centre[0], centre[1]), (rng.uniform(3, 14), rng.uniform(0.15, 0.7)), heading, rng.uniform(0.7, 2))
    return Block((centre[0], centre[1]), (0.9, rng.uniform(1.9, 2.6)), heading, rng.uniform(0.8, 1.2), "barrel", 0.45)
