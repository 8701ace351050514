"""Seeded, labelled streets for the simulated LiDAR."""

import functools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from voxloom.datasets.labelled import Classes, LabelledCloud, Scan, SegmentationData
from voxloom.datasets.segmentation import semantickitti
from voxloom.datasets.simulated.lidar import Lidar, Solid
from voxloom.geometry.poses import pose_of

_NAMES = ("car", "person", "road", "sidewalk", "building", "fence", "vegetation", "trunk", "terrain", "pole")
_ROWS = [semantickitti.CLASSES.names.index(name) for name in _NAMES]
CLASSES = Classes(
    _NAMES,
    tuple(semantickitti.CLASSES.ids[row] for row in _ROWS),
    tuple(semantickitti.CLASSES.palette[row] for row in _ROWS),
)
_CAR, _PERSON, ROAD, _SIDEWALK, _BUILDING, _FENCE, _VEGETATION, _TRUNK, _TERRAIN, _POLE = range(len(_NAMES))

_FIRST_VALIDATION_SEED = 1_000_000
UNSEEN_SEED = 2_000_000
"""No dataset uses a street from this seed on."""


def simulated_streets(count: int) -> SegmentationData:
    """`count` training scans and a few that validate. Every scan is of another street."""
    held = range(_FIRST_VALIDATION_SEED, _FIRST_VALIDATION_SEED + min(32, max(2, count // 8)))
    train, validation = (
        [Scan(f"street {seed}", functools.partial(street_scan, seed)) for seed in seeds]
        for seeds in (range(count), held)
    )
    return SegmentationData("simulated streets", CLASSES, train, validation, sensor_frame=True, voxel_size=0.1)


def street_scan(seed: int, lidar: Lidar | None = None) -> LabelledCloud:
    """One sweep from somewhere on a street of its own."""
    rng = np.random.default_rng(seed)
    half_width = rng.uniform(3.5, 7.0)
    solids = [*street_side(rng, -65, 65, half_width), *map(mirrored, street_side(rng, -65, 65, half_width))]
    for x in _spots(rng, 7, 60, (10, 50)):
        solids += car(rng, x * rng.choice([-1, 1]), rng.uniform(-1, 1) * (half_width - 3))
    rotation = Rotation.from_euler("xyz", rng.normal(0, [0.008, 0.008, 0.1])).as_matrix()
    pose = pose_of(rotation, (0, rng.uniform(-1, 1) * (half_width - 3.2), rng.uniform(1.65, 1.9)))
    return (lidar or Lidar()).scan(solids, (ROAD, rng.uniform(0.12, 0.3)), pose, rng)


def mirrored(solid: Solid) -> Solid:
    """The solid on the other side of the x axis."""
    x, y, z = solid.centre
    return replace(solid, centre=(x, -y, z), yaw=-solid.yaw)


def street_side(rng: np.random.Generator, start: float, end: float, kerb: float, depth: float = 60.0) -> list[Solid]:
    """All that stands between x = `start` and `end`, from the kerb at y = `kerb` to `depth` beyond the sidewalk."""
    middle, length = (start + end) / 2, end - start
    walk, level = rng.uniform(1.5, 3.5), rng.uniform(0.1, 0.18)
    verge = kerb + walk
    solids = [
        _standing("box", middle, kerb + walk / 2, (length, walk, level), _SIDEWALK, rng.uniform(0.22, 0.4)),
        _standing(
            "box", middle, verge + depth / 2, (length, depth, level), _TERRAIN, rng.uniform(0.3, 0.5), roughness=0.06
        ),
    ]
    x = start
    while (lot := min(rng.uniform(10, 24), end - x)) > 6:
        solids += _lot(rng, x + lot / 2, lot, verge)
        x += lot
    for x in _spots(rng, start + 3, end - 3, (5.5, rng.uniform(8, 35))):
        solids += car(rng, x, kerb - 1.05)
    for x in _spots(rng, start, end, (10, 30)):
        solids += _pole(rng, x, kerb + 0.35)
    for x in _spots(rng, start, end, (3, 35)):
        solids += _person(rng, x, kerb + rng.uniform(0.6, walk - 0.3), level)
    return solids


def car(rng: np.random.Generator, x: float, y: float) -> list[Solid]:
    """A car along the x axis."""
    length, width, roof = rng.uniform(3.7, 4.9), rng.uniform(1.65, 1.9), rng.uniform(1.35, 1.8)
    paint, yaw = rng.uniform(0.05, 0.6), rng.normal(0, 0.04)
    body = _standing("box", x, y, (length, width, 0.7), _CAR, paint, base=0.22, yaw=yaw)
    cabin = _standing(
        "box", x - 0.2, y, (length * 0.55, width * 0.9, roof - 0.9), _CAR, 0.1, 0.9, yaw=yaw, porosity=0.3
    )
    axles = [_standing("box", x + end * length, y, (0.6, width, 0.3), _CAR, 0.05, yaw=yaw) for end in (-0.3, 0.3)]
    return [body, cabin, *axles]


def _spots(rng: np.random.Generator, start: float, end: float, gap: tuple[float, float]) -> Iterator[float]:
    x = start + rng.uniform(0, gap[1])
    while x < end:
        yield x
        x += rng.uniform(*gap)


def _standing(
    shape: Any,
    x: float,
    y: float,
    size: tuple[float, ...],
    label: int,
    reflectance: float,
    base: float = 0,
    **more: Any,
) -> Solid:
    return Solid(shape, (x, y, base + size[2] / 2), (size[0] / 2, size[1] / 2, size[2] / 2), label, reflectance, **more)


def _lot(rng: np.random.Generator, x: float, width: float, edge: float) -> list[Solid]:
    """A house behind a garden, or a park."""
    solids, garden = [], 14.0
    if rng.random() < 0.75:
        garden, depth, wall = rng.uniform(0.3, 9), rng.uniform(7, 14), rng.uniform(0.15, 0.55)
        size = (width - rng.uniform(0, 4), depth, rng.uniform(4, 16))
        solids.append(_standing("box", x, edge + garden + depth / 2, size, _BUILDING, wall, yaw=rng.normal(0, 0.03)))
        if garden > 2:
            porch = (rng.uniform(2, 4), rng.uniform(1, 2.5), rng.uniform(2.5, size[2]))
            solids.append(_standing("box", x + rng.uniform(-0.3, 0.3) * size[0], edge + garden, porch, _BUILDING, wall))
    if garden < 2.5:
        return solids
    border, run, tall = rng.random(), width - rng.uniform(0, 3), rng.uniform(0.9, 1.9)
    if border < 0.4:
        gaps = rng.uniform(0, 0.5)
        solids.append(
            _standing("box", x, edge + 0.15, (run, 0.06, tall), _FENCE, rng.uniform(0.15, 0.5), porosity=gaps)
        )
    elif border < 0.6:
        solids.append(
            _standing("box", x, edge + 0.6, (run, 0.9, tall), _VEGETATION, 0.4, roughness=0.12, porosity=0.05)
        )
    for _ in range(rng.poisson(garden * width / 45)):
        plant = _tree if rng.random() < 0.65 else _bush
        solids += plant(rng, x + rng.uniform(-0.5, 0.5) * width, edge + rng.uniform(0.8, garden - 1))
    return solids


def _tree(rng: np.random.Generator, x: float, y: float) -> list[Solid]:
    girth, clear, crown = rng.uniform(0.25, 0.7), rng.uniform(1.8, 3.2), rng.uniform(2.5, 6)
    size, green = (crown, crown, crown * rng.uniform(0.8, 1.4)), rng.uniform(0.25, 0.5)
    return [
        _standing("cylinder", x, y, (girth, girth, clear + 0.8), _TRUNK, rng.uniform(0.2, 0.4), roughness=0.015),
        _standing("ellipsoid", x, y, size, _VEGETATION, green, clear, roughness=0.3, porosity=0.25),
    ]


def _bush(rng: np.random.Generator, x: float, y: float) -> list[Solid]:
    size = tuple(rng.uniform(1, 2.6, 3))
    return [_standing("ellipsoid", x, y, size, _VEGETATION, rng.uniform(0.25, 0.5), -0.2, roughness=0.15, porosity=0.1)]


def _pole(rng: np.random.Generator, x: float, y: float) -> list[Solid]:
    girth, tall, metal = rng.uniform(0.1, 0.24), rng.uniform(2.8, 8), rng.uniform(0.2, 0.6)
    post = _standing("cylinder", x, y, (girth, girth, tall), _POLE, metal)
    return [post, _standing("box", x, y - 0.7, (0.12, 1.4, 0.12), _POLE, metal, tall)] if tall > 5 else [post]


def _person(rng: np.random.Generator, x: float, y: float, level: float) -> list[Solid]:
    tall, cloth, yaw = rng.uniform(1.5, 1.9), rng.uniform(0.1, 0.45), rng.uniform(0, math.pi)
    parts = [
        ("cylinder", (0.36, 0.24, 0.5), 0.0),
        ("ellipsoid", (0.55, 0.32, 0.5), 0.4),
        ("ellipsoid", (0.2, 0.2, 0.14), 0.86),
    ]
    return [
        _standing(shape, x, y, (w, d, h * tall), _PERSON, cloth, level + base * tall, yaw=yaw, roughness=0.02)
        for shape, (w, d, h), base in parts
    ]
