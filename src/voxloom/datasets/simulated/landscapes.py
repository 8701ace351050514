"""Seeded terrain and vegetation for simulated airborne surveys, as rasters in metres."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

CELL = 0.5


def noise(rng: np.random.Generator, cells: int, wavelength: float) -> np.ndarray:
    """(cells, cells) smooth noise with a standard deviation of about one."""
    knots = int(cells * CELL / wavelength) + 4
    places = np.arange(cells) * CELL / wavelength + 1 + rng.random()
    weights = np.exp(-2.0 * (places[:, None] - np.arange(knots)) ** 2)
    weights /= weights.sum(axis=1, keepdims=True)
    return 1.6 * weights @ rng.standard_normal((knots, knots)) @ weights.T


def terrain(rng: np.random.Generator, cells: int, steepness: float) -> np.ndarray:
    """Hills with slopes of about `steepness`, and by chance ridges, terraces, cliffs, a quarry, banks and ditches."""
    x, y = np.indices((cells, cells)) * CELL
    heading = rng.uniform(0, 2 * np.pi)
    along = x * np.cos(heading) + y * np.sin(heading)
    ground = steepness * rng.uniform(0, 1) * along
    for wavelength, gain in ((120, 0.4), (45, 0.22), (15, 0.1)):
        hills = noise(rng, cells, wavelength)
        hills = -1.5 * np.sqrt(hills**2 + 0.003) * rng.choice([-1, 1]) if rng.random() < 0.3 else hills
        ground = ground + steepness * gain * wavelength * rng.uniform(0.2, 1) * hills
    if rng.random() < 0.25 and steepness > 0.05:  # Terraces.
        rise = rng.uniform(1, 5)
        steps, wall = ground / rise, rng.uniform(0.03, 0.3)
        terraced = rise * (np.floor(steps) + np.clip(steps % 1 / wall, 0, 1))
        ground = ground + (terraced - ground) * np.clip(2 * noise(rng, cells, 90) + 1, 0, 1)
    for _ in range(rng.choice([0, 0, 1, 1, 2, 3])):  # A cliff, a retaining wall or the benches of a quarry.
        distance = 25 * noise(rng, cells, rng.uniform(40, 150)) + rng.uniform(0, 1) * (along - along.mean())
        rise, fade = np.exp(rng.uniform(0, np.log(6 + 40 * steepness))), np.clip(noise(rng, cells, 70) + 0.9, 0, 1)
        for bench in range(rng.choice([1, 1, 1, 3])):
            ground = ground + rise * fade * np.clip((distance - 12 * bench) / (rise * rng.uniform(0.03, 1.2)), 0, 1)
    for _ in range(rng.integers(0, 4)):  # An embankment, a cutting or a ditch.
        heading, rise = rng.uniform(0, np.pi), rng.choice([-1, 1]) * np.exp(rng.uniform(-0.7, 2))
        across = np.abs(
            (x - x.mean()) * np.cos(heading)
            + (y - y.mean()) * np.sin(heading)
            + rng.uniform(-0.4, 0.4) * x.max()
            + 4 * noise(rng, cells, 90)
        )
        side = abs(rise) * rng.uniform(0.8, 2.5)
        ground = ground + rise * np.clip((rng.uniform(0.2, 2) * abs(rise) + side - across) / side, 0, 1)
    wild = np.clip(noise(rng, cells, 50) + 6 * steepness - 0.3, 0.1, 1)
    roughness = rng.uniform(0.01, 0.05 + 0.25 * steepness)
    return ground + wild * roughness * (noise(rng, cells, 4) + 0.35 * noise(rng, cells, 1.3))


@dataclass(frozen=True)
class Canopy:
    """One layer of foliage."""

    top: np.ndarray
    """Its altitude, and minus infinity where there is none."""
    depth: np.ndarray
    opacity: np.ndarray
    """The chance that it stops a pulse altogether."""


def trees(rng: np.random.Generator, ground: np.ndarray, places: np.ndarray, tallest: float) -> Canopy:
    """Broad crowns and conifers at (T, 2) cells."""
    top, depth, opacity = np.full(ground.shape, -np.inf), np.zeros(ground.shape), np.zeros(ground.shape)
    conifers, dense = rng.choice([0, 0.3, 0.9]), rng.uniform(0.15, 0.9)
    for i, j in places:
        height, conifer = tallest * rng.uniform(0.35, 1), rng.random() < conifers
        radius = 0.4 + height * (rng.uniform(0.1, 0.2) if conifer else rng.uniform(0.15, 0.45) / (1 + height / 50))
        reach = int(radius / CELL) + 1
        window = np.s_[max(i - reach, 0) : i + reach + 1, max(j - reach, 0) : j + reach + 1]
        u, v = np.indices(ground[window].shape)
        share = np.hypot(u + window[0].start - i, v + window[1].start - j) * CELL / radius
        length = height * rng.uniform(0.4, 0.9)
        dome = 1 - share if conifer else 0.5 + 0.5 * np.sqrt(np.maximum(1 - share**2, 0))
        surface = ground[i, j] + height - length * (1 - dome)
        higher = (share < 1) & (surface > top[window])
        top[window][higher] = surface[higher]
        depth[window][higher] = (length * np.maximum(dome if conifer else 2 * dome - 1, 0.15))[higher]
        opacity[window][higher] = np.clip(dense + rng.normal(0, 0.12), 0.05, 0.98)
    clumps = min(0.06 * tallest, 1.0) * (noise(rng, len(ground), 1.5) + noise(rng, len(ground), 0.7))
    return Canopy(top + 0.5 * clumps, depth, opacity)


def undergrowth(rng: np.random.Generator, ground: np.ndarray, cover: float) -> Canopy:
    """Patches of tall grass, crops and scrub, over about a share `cover` of the ground."""
    cells = len(ground)
    patches = noise(rng, cells, rng.uniform(8, 40)) + 0.6 * noise(rng, cells, 2.5)
    inside = patches - np.quantile(patches, 1 - cover)
    height = np.exp(rng.uniform(np.log(0.4), np.log(2.5))) * np.clip(3 * inside, 0.4, 1)
    height *= np.clip(1 + 0.3 * noise(rng, cells, 1.2), 0.4, 2)
    top = np.where(inside > 0, ground + height, -np.inf)
    return Canopy(top, 0.8 * height, np.full(ground.shape, rng.uniform(0.2, 0.8)))


def height_at(raster: np.ndarray, xy: np.ndarray) -> np.ndarray:
    """(N,) bilinear values at (N, 2) places."""
    return ndimage.map_coordinates(raster, xy.T / CELL, order=1, mode="nearest")
