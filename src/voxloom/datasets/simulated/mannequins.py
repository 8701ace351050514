"""Simulated people: posed, clothed figures made of spheres, which any camera can see with true depth."""

import math
from dataclasses import dataclass

import numpy as np

from voxloom.geometry.camera import Camera, look_at, pinhole

CLASSES = ("background", "skin", "hair", "top", "trousers", "skirt", "dress", "shoes")
_SKIN, _HAIR, _TOP, _TROUSERS, _SKIRT, _DRESS, _SHOES = range(1, len(CLASSES))
ASPECT = 0.625
VIEW_HEIGHT = 2.05
"""Metres from the bottom of a picture to its top, where the figure stands."""
UNSEEN_SEED = 1_000_000_000
"""Seeds from here on are never trained on."""

_DISTANCE = 11.5
_LIGHT = np.array([-0.35, -0.45, -0.82])


@dataclass(frozen=True)
class Mannequin:
    """A figure that faces +x, with z up and its middle at the origin. Lengths are in metres."""

    centres: np.ndarray
    """(N, 3)."""
    radii: np.ndarray
    labels: np.ndarray
    colors: np.ndarray
    """(classes, 3) in 0..1."""
    stripes: np.ndarray
    """(classes,) the contrast of each class's horizontal stripes."""


@dataclass(frozen=True)
class Snapshot:
    photo: np.ndarray
    """(H, W, 3) uint8."""
    labels: np.ndarray
    """(H, W) indices into `CLASSES`."""
    depth: np.ndarray
    """(H, W) metres along the camera's axis; 0 on the background."""


def snapshot(seed: int, height: int) -> Snapshot:
    """A seed's mannequin, from a direction that the seed also decides."""
    return render(mannequin(seed), orbit_camera(*viewpoint(seed), height))


def viewpoint(seed: int) -> tuple[float, float]:
    """The azimuth and elevation of a seed's snapshot."""
    rng = np.random.default_rng([seed, 1])
    return rng.uniform(-math.pi, math.pi), rng.uniform(0, 0.167)


def orbit_camera(azimuth: float, elevation: float, height: int) -> Camera:
    """A camera that frames a mannequin. At azimuth 0 it sees the front."""
    width, focal = round(height * ASPECT), height * _DISTANCE / VIEW_HEIGHT
    eye = np.array([math.cos(azimuth), math.sin(azimuth), math.tan(elevation)]) * math.cos(elevation) * _DISTANCE
    return Camera(pinhole(focal, focal, (width - 1) / 2, (height - 1) / 2), look_at(eye, (0, 0, 0)), width, height)


def mannequin(seed: int) -> Mannequin:
    """The body, pose and clothes that a seed stands for."""
    rng = np.random.default_rng([seed, 0])
    upper, lower = [(_TOP, _TROUSERS), (_TOP, _TROUSERS), (_TOP, _SKIRT), (_DRESS, _DRESS)][rng.integers(4)]
    sleeve, hem = rng.choice([0.1, 0.4, 0.95]), rng.choice([0.45, 1.0, 1.0])
    girth, stride = rng.uniform(0.92, 1.1), rng.normal(0, 0.1)
    pieces = _head(rng)
    for y in (-1, -0.5, 0, 0.5, 1):
        waist = (0, 0.045 * y * girth, 1.08)
        pieces.append(_chain([(0, 0.085 * y * girth, 1.35), waist], [0.1 * girth, 0.09 * girth], upper))
        pieces.append(_chain([(0, waist[1], 1.0), (0, 0.07 * y * girth, 0.92)], [0.092 * girth, 0.1 * girth], lower))
    for side in (-1, 1):
        pieces.append(_arm(rng, side, girth, -side * stride, upper, sleeve))
        pieces += _leg(rng, side, girth, side * stride, hem if lower == _TROUSERS else 0.0)
    if lower != _TROUSERS:
        pieces += _skirt(rng, girth, lower)
    spheres = np.concatenate(pieces)
    size = rng.uniform(0.95, 1.05)
    centres = spheres[:, :3] * size - (0, 0, 0.89)
    colors = rng.uniform(0.05, 0.9, (len(CLASSES), 3))
    colors[_SKIN] = np.array([0.95, 0.76, 0.64]) * rng.uniform(0.45, 1.0)
    colors[_HAIR] = np.array([0.7, 0.5, 0.28]) * rng.uniform(0.1, 1.0)
    colors[_SHOES] *= 0.4
    stripes = np.isin(np.arange(len(CLASSES)), (_TOP, _DRESS)) * rng.choice([0, 0, 0.3])
    return Mannequin(centres, spheres[:, 3] * size, spheres[:, 4].astype(np.int64), colors, stripes)


def _chain(joints: list, radii: list[float], label: int, count: int = 10) -> np.ndarray:
    """(count, 5) spheres along some joints, each as x, y, z, radius and label."""
    at, known = np.linspace(0, len(joints) - 1, count), np.column_stack([np.array(joints, float), radii])
    return np.column_stack([*(np.interp(at, range(len(joints)), column) for column in known.T), np.full(count, label)])


def _direction(forward: float, outward: float) -> np.ndarray:
    """Straight down, swung by two angles."""
    return np.array([math.sin(forward), math.cos(forward) * math.sin(outward), -math.cos(forward) * math.cos(outward)])


def _head(rng: np.random.Generator) -> list[np.ndarray]:
    lean = rng.normal(0, 0.012)
    head = _chain(
        [(0, 0, 1.45), (0, lean, 1.53), (0.02, lean, 1.6), (0.015, lean, 1.64)], [0.05, 0.045, 0.085, 0.092], _SKIN
    )
    nape = (-0.06, lean, rng.choice([1.6, 1.6, 1.42]))
    return [head, _chain([(-0.012, lean, 1.665), nape], [0.102, 0.085], _HAIR, 6)]


def _arm(rng: np.random.Generator, side: int, girth: float, swing: float, cloth: int, sleeve: float) -> np.ndarray:
    shoulder, lift = np.array([0, 0.18 * side * girth, 1.4]), rng.uniform(0.08, 0.4)
    elbow = shoulder + 0.29 * _direction(swing, side * lift)
    hand = elbow + 0.33 * _direction(swing + rng.uniform(0, 0.6), side * (lift + rng.uniform(-0.35, 0.15)))
    arm = _chain([shoulder, elbow, hand], [0.058 * girth, 0.046 * girth, 0.038], _SKIN, 24)
    return _clothe(arm, cloth, 0.9 * sleeve)


def _leg(rng: np.random.Generator, side: int, girth: float, swing: float, hem: float) -> list[np.ndarray]:
    hip, spread = np.array([0, 0.085 * side * girth, 0.9]), side * rng.uniform(0, 0.12)
    knee = hip + 0.42 * _direction(swing, spread)
    ankle = knee + 0.41 * _direction(swing - rng.uniform(0, 0.15), spread)
    leg = _chain([hip, knee, ankle], [0.078 * girth, 0.058 * girth, 0.042], _SKIN, 24)
    toe = ankle + np.array([0.14, 0.03 * side, -0.035])
    return [_clothe(leg, _TROUSERS, 0.95 * hem), _chain([ankle - (0, 0, 0.02), toe], [0.055, 0.04], _SHOES, 5)]


def _clothe(limb: np.ndarray, label: int, share: float) -> np.ndarray:
    covered = round(share * len(limb))
    limb[:covered, 3] += 0.006
    limb[:covered, 4] = label
    return limb


def _skirt(rng: np.random.Generator, girth: float, label: int) -> list[np.ndarray]:
    hem, flare = rng.uniform(0.42, 0.68), rng.uniform(0.17, 0.22)
    around = [(math.cos(angle), math.sin(angle)) for angle in np.linspace(0, 2 * math.pi, 18, endpoint=False)]
    ends = [[(0.06 * x * girth, 0.125 * y * girth, 0.94), (0.65 * flare * x, flare * y, hem)] for x, y in around]
    return [_chain(joints, [0.05, 0.05], label) for joints in ends]


def render(figure: Mannequin, camera: Camera) -> Snapshot:
    """What a distant camera sees. Each sphere is drawn as a disc, which is true for a narrow view."""
    pose, intrinsics = camera.world_from_camera.numpy(), camera.intrinsics.numpy()
    centres = (figure.centres - pose[:3, 3]) @ pose[:3, :3]
    scale = intrinsics[0, 0] / centres[:, 2]
    middle, radius = centres[:, :2] * scale[:, None] + intrinsics[:2, 2], figure.radii * scale
    side = (2 * radius).astype(int) + 1
    sphere = np.repeat(np.arange(len(side)), side**2)
    row, column = np.divmod(np.arange(len(sphere)) - np.repeat(np.cumsum(side**2) - side**2, side**2), side[sphere])
    pixel = np.ceil(middle - radius[:, None]).astype(int)[sphere] + np.stack([column, row], axis=1)
    across = (pixel - middle[sphere]) / radius[sphere, None]
    rest = 1 - (across**2).sum(axis=1)
    hit = (rest > 0) & (pixel >= 0).all(axis=1) & (pixel < (camera.width, camera.height)).all(axis=1)
    sphere, normal = sphere[hit], np.column_stack([across[hit], -np.sqrt(rest[hit])])
    place, distance = pixel[hit] @ (1, camera.width), centres[sphere, 2] + normal[:, 2] * figure.radii[sphere]
    nearest = np.full(camera.height * camera.width, np.inf)
    np.minimum.at(nearest, place, distance)
    seen = distance == nearest[place]
    labels, photo = np.zeros(len(nearest), np.int64), np.ones((len(nearest), 3))
    labels[place[seen]], photo[place[seen]] = figure.labels[sphere[seen]], _shade(figure, sphere[seen], normal[seen])
    shape = (camera.height, camera.width)
    pixels = (255 * photo).round().astype(np.uint8).reshape(*shape, 3)
    return Snapshot(pixels, labels.reshape(shape), np.where(labels > 0, nearest, 0).reshape(shape))


def _shade(figure: Mannequin, sphere: np.ndarray, normal: np.ndarray) -> np.ndarray:
    label, height = figure.labels[sphere], figure.centres[sphere, 2] - normal[:, 1] * figure.radii[sphere]
    light = (0.6 + 0.4 * (normal @ _LIGHT).clip(0, 1)) * (1 - figure.stripes[label] * (np.sin(40 * height) > 0))
    return figure.colors[label] * light[:, None]
