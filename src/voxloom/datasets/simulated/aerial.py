"""Seeded airborne LiDAR surveys, with the steep forest, cliffs, city blocks and large halls that open tiles lack."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from voxloom.datasets.simulated import landscapes
from voxloom.datasets.simulated.buildings import Block, building, vehicle
from voxloom.datasets.simulated.landscapes import CELL, Canopy, height_at
from voxloom.geometry.cloud import PointCloud
from voxloom.io.asprs import BUILDING, GROUND, HIGH_NOISE, HIGH_VEGETATION, LOW_NOISE

"""ASPRS classes. Vehicles and walls count as vegetation, which a model of three classes gives to all clutter."""
UNSEEN_SEED = 1_000_000
"""No model trains on this seed or a later one."""


class _Land(NamedTuple):
    steepness: tuple[float, float]
    buildings: dict[str, float]
    """How many of each kind are tried on a hectare."""
    wooded: tuple[float, float]


LANDS = {
    "suburb": _Land((0.0, 0.25), {"terrace": 1, "house": 25, "shed": 10}, (0.03, 0.5)),
    "city": _Land((0.0, 0.2), {"court": 3, "tower": 0.7, "terrace": 8, "house": 5, "shed": 3}, (0.0, 0.15)),
    "industry": _Land((0.0, 0.08), {"hall": 2, "terrace": 0.7, "shed": 2, "house": 1}, (0.0, 0.15)),
    "village": _Land((0.15, 0.55), {"terrace": 0.5, "house": 10, "shed": 4}, (0.1, 0.6)),
    "forest": _Land((0.05, 0.9), {"house": 0.15}, (0.6, 1.0)),
    "mountain": _Land((0.3, 1.0), {"house": 0.1}, (0.0, 0.4)),
}


def simulated_survey(
    seed: int, land: str | None = None, density: float | None = None, side: float | None = None
) -> PointCloud:
    """A square survey in metres, with `classification`, `return_number` and `number_of_returns`.

    Args:
        seed: Fixes everything that is not given.
        land: One of `LANDS`.
        density: Pulses a square metre.
        side: By default, enough for about 90,000 pulses.
    """
    rng = np.random.default_rng([seed, 0xAE])
    kind = LANDS[land or list(LANDS)[seed % len(LANDS)]]
    density = density or float(np.exp(rng.uniform(np.log(0.17), np.log(8 if "hall" in kind.buildings else 30))))
    side = side or float(np.clip(math.sqrt(90_000 / density), 150 if "hall" in kind.buildings else 70, 420))
    ground = landscapes.terrain(rng, int(side / CELL) + 1, rng.uniform(*kind.steepness))
    blocks, built = _settle(rng, ground, kind, side)
    clutter = _clutter(rng, ground, built, kind, side)
    layers = _plant(rng, ground, built, rng.uniform(*kind.wooded))

    xy = _pulses(rng, side, density)
    z, classes = height_at(ground, xy), np.full(len(xy), GROUND)
    for solids, label in ((blocks, BUILDING), (clutter, HIGH_VEGETATION)):
        for block in solids:
            rows = _near(xy, block)
            rows = rows[block.outside(xy[rows]) < 0]
            rows = rows[block.altitude(xy[rows]) > z[rows] + 0.2]
            z[rows], classes[rows] = block.altitude(xy[rows]), label
    returns = _returns(rng, xy, z, classes, layers)
    extras = [_walls(rng, ground, blocks, density), _noise(rng, returns)]
    points = np.concatenate([returns, *extras])
    points = points[((points[:, :2] >= 0) & (points[:, :2] <= side)).all(axis=1)]
    # Flight lines that overlap never quite agree.
    strips = rng.choice([0, 0, rng.uniform(0, 0.12)]) * rng.integers(2, size=len(points))
    points[:, 2] += strips + rng.normal(0, np.exp(rng.uniform(np.log(0.01), np.log(0.08))), len(points))
    names = ("classification", "return_number", "number_of_returns")
    return PointCloud(points[:, :3], fields=dict(zip(names, points[:, 3:].T.astype(np.uint8), strict=True)))


def _near(xy: np.ndarray, block: Block) -> np.ndarray:
    """The rows around a block, of points that are sorted by x."""
    reach = math.hypot(*block.half_size)
    rows = np.arange(*np.searchsorted(xy[:, 0], [block.centre[0] - reach, block.centre[0] + reach]))
    return rows[np.abs(xy[rows, 1] - block.centre[1]) < reach]


def _settle(rng: np.random.Generator, ground: np.ndarray, kind: _Land, side: float) -> tuple[list[Block], np.ndarray]:
    """Buildings on plots that are levelled in `ground`, and a mask of the cells that they cover."""
    built, blocks = np.zeros(ground.shape, bool), []
    xy = np.indices(ground.shape).reshape(2, -1).T * CELL
    streets, gap, crowding = rng.uniform(0, math.pi), rng.uniform(0.5, 5), rng.uniform(0.3, 1.5)
    for name, rate in kind.buildings.items():
        for _ in range(rng.poisson(rate * crowding * side**2 / 1e4)):
            heading = streets + rng.integers(2) * math.pi / 2 + rng.normal(0, 0.15)
            parts = building(rng, name, rng.uniform(0, side, 2), heading)
            plot = Block(parts[0].centre, (math.hypot(*parts[0].half_size) + 12,) * 2, 0, 0)
            rows = (
                _near(xy, plot)
                if name != "court"
                else np.unique(
                    np.concatenate([_near(xy, replace(each, half_size=(each.half_size[0] + 8, 12))) for each in parts])
                )
            )
            outside = np.min([part.outside(xy[rows]) for part in parts], axis=0)
            levels = ground.ravel()[rows[outside < 0]]
            if not len(levels) or built.ravel()[rows[outside < gap]].any() or np.ptp(levels) > 9:
                continue
            base = float(np.quantile(levels, rng.uniform(0.4, 0.9)))
            if rng.random() < 0.6:
                levelled = np.clip(1.5 - outside / rng.uniform(1.5, 7), 0, 1) * ~built.ravel()[rows]
                ground.ravel()[rows] += levelled * (base - ground.ravel()[rows])
            built.ravel()[rows[outside < 0]] = True
            blocks += [replace(part, base=base) for part in parts]
    return blocks, built


def _clutter(rng: np.random.Generator, ground: np.ndarray, built: np.ndarray, kind: _Land, side: float) -> list[Block]:
    count = rng.poisson(min(sum(kind.buildings.values()), 15) * rng.uniform(0, 3) * side**2 / 1e4)
    places, heading = rng.integers(len(ground), size=(count, 2)), rng.uniform(0, math.pi)
    things = [(vehicle(rng, place * CELL, heading + rng.integers(2) * math.pi / 2), tuple(place)) for place in places]
    return [replace(thing, base=float(ground[cell])) for thing, cell in things if not built[cell]]


def _plant(rng: np.random.Generator, ground: np.ndarray, built: np.ndarray, wooded: float) -> list[Canopy]:
    """Trees, shrubs and undergrowth, from the top down. Crowns hang over roofs, but nothing grows on one."""
    cells, tallest = len(ground), rng.uniform(8, 42 if wooded > 0.5 else 26)
    stands = landscapes.noise(rng, cells, rng.uniform(8, 60))
    woods = stands >= np.quantile(stands, 1 - wooded)
    layers = []
    for height, each_covers, elsewhere in (
        (tallest, 1.2 * tallest, 0.02),
        (rng.uniform(1.5, 6), rng.uniform(25, 200), 0.2),
    ):
        places = rng.integers(cells, size=(int((cells * CELL) ** 2 / each_covers), 2))
        grows = (woods[tuple(places.T)] | (rng.random(len(places)) < elsewhere)) & ~built[tuple(places.T)]
        layers.append(landscapes.trees(rng, ground, places[grows], height))
    return [*layers, landscapes.undergrowth(rng, ground, rng.choice([0.01, 0.05, rng.uniform(0.05, 0.6)]))]


def _pulses(rng: np.random.Generator, side: float, density: float) -> np.ndarray:
    """(N, 2) along scan lines, sorted by x. Water and dark roofs leave gaps."""
    stretch, heading = np.exp(rng.uniform(0, 0.8)), rng.uniform(0, math.pi)
    steps = np.array([stretch, 1 / stretch]) / math.sqrt(density)
    lines = np.stack(np.meshgrid(*(np.arange(-0.71 * side, 0.71 * side, step) for step in steps)), axis=-1).reshape(
        -1, 2
    )
    lines += rng.normal(0, rng.uniform(0.05, 0.5), lines.shape) * steps
    xy = Block((side / 2, side / 2), (0, 0), heading, 0).place(lines)
    xy = xy[((xy > 0) & (xy < side)).all(axis=1)]
    if rng.random() < 0.3:
        xy = xy[height_at(landscapes.noise(rng, int(side / CELL) + 1, rng.uniform(10, 70)), xy) < rng.uniform(0.9, 1.8)]
    return xy[xy[:, 0].argsort()]


def _returns(
    rng: np.random.Generator, xy: np.ndarray, z: np.ndarray, classes: np.ndarray, layers: list[Canopy]
) -> np.ndarray:
    """(M, 6) x, y, z, class, return number and number of returns, of pulses that end at `z` or in foliage."""
    cells = tuple((xy / CELL + 0.5).astype(int).clip(max=len(layers[0].top) - 1).T)
    going, last = np.ones(len(xy), bool), np.full(len(xy), np.inf)
    blind, sensitivity = rng.uniform(0.5, 3), rng.uniform(0.35, 0.95)
    echoes: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []

    def record(hit: np.ndarray, heights: np.ndarray, labels: np.ndarray) -> None:
        rows = np.flatnonzero(hit & going & (heights < last - blind))  # A sensor is blind just after a return.
        last[rows] = heights[rows]
        echoes.append((rows, heights[rows], labels[rows]))

    for layer in layers:
        top, depth = layer.top[cells], layer.depth[cells]
        for within in (0.18, 0.5, 0.8):
            heights = top - depth * np.clip(within * rng.exponential(1, len(xy)) ** 0.7, 0, 1.1)
            hit = (heights > z + 0.2) & (rng.random(len(xy)) < sensitivity * (1.1 - within))
            record(hit, heights, np.full(len(xy), HIGH_VEGETATION))
        going &= ~((top > z + 0.2) & np.isfinite(last) & (rng.random(len(xy)) < layer.opacity[cells]))
    record(going, z, classes)
    rows, heights, labels = map(np.concatenate, zip(*echoes, strict=True))
    order = np.argsort(rows, kind="stable")
    rows, heights, labels = rows[order], heights[order], labels[order]
    numbers = np.arange(len(rows)) - np.searchsorted(rows, rows) + 1
    slant = rng.normal(0, 0.12, 2) * (heights - z[rows])[:, None] * (labels == HIGH_VEGETATION)[:, None]
    places = xy[rows] + slant * rng.choice([-0.5, 0.5], len(xy))[rows, None]
    return np.column_stack([places, heights, labels, numbers.clip(max=7), np.bincount(rows)[rows].clip(max=7)])


def _walls(rng: np.random.Generator, ground: np.ndarray, blocks: list[Block], density: float) -> np.ndarray:
    """(M, 6) returns from the walls that slanted pulses meet, and from the edges of roofs, which split a pulse."""
    parts, slant = [np.empty((0, 6))], rng.choice([0.01, 0.05, 0.15])
    for block in blocks:
        outline = 4 * sum(block.half_size)
        if min(block.half_size) < 1.3 or (min(block.half_size) < 2.5 and block.eaves > 4):  # It stands on a roof.
            continue
        on_walls, on_edges = rng.poisson(outline * density * np.array([slant * block.eaves * rng.random(), 0.1]))
        local = rng.uniform(-1, 1, (on_walls + on_edges, 2))
        local[np.arange(len(local)), rng.integers(2, size=len(local))] = rng.choice([-1, 1], len(local))
        xy = block.place(0.99 * local * block.half_size)
        foot, eaves = height_at(ground, xy), block.altitude(xy)
        split = np.arange(len(xy)) >= on_walls
        z = np.where(split, eaves, foot + rng.random(len(xy)) * (eaves - foot))
        parts.append(np.column_stack([xy, z, np.full(len(xy), BUILDING), np.ones(len(xy)), 1 + split])[z > foot + 0.3])
    return np.concatenate(parts)


def _noise(rng: np.random.Generator, returns: np.ndarray) -> np.ndarray:
    """(M, 6) reflections below the ground, and birds."""
    on_ground = returns[returns[:, 3] == GROUND]
    points = on_ground[rng.integers(len(on_ground), size=rng.choice([0, 5, 40]))] if len(on_ground) else on_ground
    low = rng.random(len(points)) < 0.8
    points[:, 2] += np.where(low, -np.exp(rng.uniform(0.3, 3.5, len(points))), rng.uniform(90, 400, len(points)))
    points[:, 3] = np.where(low, LOW_NOISE, HIGH_NOISE)
    return points
