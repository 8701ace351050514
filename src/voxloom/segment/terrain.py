"""Heights above the terrain of a survey, which learn nothing and hardly change with its slope.

A smooth trend is taken out first. Morphological openings of growing size then tell objects from ground, as in SMRF
(Pingel, Clarke and McBride, 2013), once for gentle terrain and once for rough. A third grows from the gentle one up the
hills that openings cut off. None is always right, so a network gets all, and the openings too. Lengths are in metres.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy

from voxloom.io.columns import blocks
from voxloom.ops.height_field import HeightField, Raster, bounds_of, fit_planes, interpolate

CHANNELS = 10
_BLOCK, _MARGIN = 768.0, 96.0
"""A survey is done in squares, each with a margin, so that only occupied ground costs memory."""
_TREND_CELL, _TREND_REACH = 9.0, 3.5
_PIT_CELL, _PIT_DEPTH = 4.0, 2.5
_RADII = (1, 2, 3, 4, 6, 9, 12, 16, 22, 30, 40, 54)
_SHOWN_RADII = (3, 12, 40)
_GENTLE_SLOPE, _GENTLE_STEP = 0.15, 4.0
_ROUGH_SLOPE, _ROUGH_RADIUS = 0.6, 12
_UNITS = np.array([0.3, 0.3, 0.3, 0.1, 0.1, 0.05, 0.3, 0.5, 1.0])
"""Each height is linear within so many metres of zero, and logarithmic beyond."""


class Terrain(NamedTuple):
    features: np.ndarray
    """(N, CHANNELS) float32: heights above the grown, the gentle and the rough terrain, the last's lower envelope,
    a surface through each cell's lowest point, that point and three openings; and the spacing of the points."""
    level: np.ndarray
    """(N,) a smooth version of the terrain under each point."""

    @property
    def heights(self) -> np.ndarray:
        """(N,) above the grown terrain."""
        return np.sinh(self.features[:, 0]) * _UNITS[0]


def ground_spacing(xyz: np.ndarray) -> float:
    """The side of the square that each of (N, 3) points has to itself, seen from above, where there are points."""
    if not len(xyz):
        return 1.0
    keys = np.floor(xyz[:, 0] / 6).astype(np.int64) << 32 | np.floor(xyz[:, 1] / 6).astype(np.int64) & 0xFFFFFFFF
    counts = np.unique(keys, return_counts=True)[1]
    return float(6 / np.sqrt(np.quantile(counts, 0.6)))


def find_terrain(xyz: np.ndarray, spacing: float, out: np.ndarray | None = None) -> Terrain:
    """For (N, 3) finite points with z up, whose `ground_spacing` is known. `out` takes the features."""
    features, level = np.empty((len(xyz), CHANNELS), np.float32) if out is None else out, np.empty(len(xyz), np.float32)
    features[:, -1] = np.log(spacing)
    for rows, own, count in squares(xyz):
        xy, z = xyz[rows, :2].astype(np.float64), xyz[rows, 2].astype(np.float64)
        heights, smooth = _heights(xy, without_wild_heights(z), 1.0 if spacing < 1.3 else 2.0)
        features[own, :-1] = _compressed(heights[:count])
        level[own] = smooth[:count]
    return Terrain(features, level)


def _compressed(heights: np.ndarray) -> np.ndarray:
    """The inverse hyperbolic sine of heights in `_UNITS`, in place, from functions that NumPy has in SIMD."""
    for rows in blocks(len(heights), 4096):
        size = np.abs(heights[rows]) / _UNITS.astype(np.float32)
        np.copysign(np.log(size + np.sqrt(size * size + 1)), heights[rows], out=heights[rows])
    return heights


def without_wild_heights(z: np.ndarray) -> np.ndarray:
    """(N,) heights, in which one of -9999 or of a million is still an outlier but no longer bends a surface."""
    low, high = np.quantile(z, [0.002, 0.998])
    return z.clip(low - 40, high + 300)


class Square(NamedTuple):
    rows: np.ndarray | slice
    """Its own points, and then those of its margin."""
    own: np.ndarray | slice
    points: int
    """How many are its own."""


def squares(xyz: np.ndarray) -> Iterator[Square]:
    """Every point is in one square."""
    if len(xyz) and max(np.ptp(xyz[:, 0]), np.ptp(xyz[:, 1])) < _BLOCK + 4 * _MARGIN:
        yield Square(slice(None), slice(None), len(xyz))
        return
    column, row = np.floor(xyz[:, :2].T / _BLOCK + 0.5).astype(np.int64)
    keys = column << 32 | row & 0xFFFFFFFF
    order = np.argsort(keys, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(keys[order])) + 1) if len(order) else []
    by_square = {(column[rows[0]], row[rows[0]]): rows for rows in groups}
    for (i, j), own in by_square.items():
        near = [by_square.get((i + a, j + b), own[:0]) for a in (-1, 0, 1) for b in (-1, 0, 1) if a or b]
        others = np.concatenate(near)
        others = others[
            np.abs(xyz[others, :2] - np.array([i, j]) * _BLOCK).max(axis=1, initial=0) < _BLOCK / 2 + _MARGIN
        ]
        yield Square(np.r_[own, others], own, len(own))


def _heights(xy: np.ndarray, z: np.ndarray, cell: float) -> tuple[np.ndarray, np.ndarray]:
    """(N, CHANNELS - 1) heights, and the (N,) smooth terrain."""
    bounds = bounds_of(xy)
    raster = Raster.over(bounds, cell)
    trend = _trend(bounds, xy, z, raster.lowest(xy, z))(xy)
    z = z - trend
    pits = _pits(bounds, xy, z)
    seeds = raster.lowest(xy, np.where(pits, np.inf, z))
    seeds = seeds[~pits[seeds]]
    seed_xy, seed_z = xy[seeds], z[seeds]
    floor = _filled(raster.image(seed_xy, seed_z, np.nan))
    gentle, rough, openings = _open_progressively(floor, cell)
    masks = [mask.ravel()[raster.cells(seed_xy)] for mask in (_grown(floor, gentle, rough, cell), gentle, rough)]
    kept = [mask | (seed_z == seed_z.min()) for mask in masks]
    grown_field, gentle_field, rough_field = (interpolate(bounds, seed_xy[each], seed_z[each], cell) for each in kept)
    envelope = _lower_envelope(rough_field, seed_xy[kept[2]], seed_z[kept[2]])
    fields = grown_field, gentle_field, rough_field, envelope, interpolate(bounds, seed_xy, seed_z, cell)
    heights = raster.heights_above(xy, z, [field.heights for field in fields], [floor, *openings])
    smooth = fit_planes(Raster.over(bounds, 4.0), seed_xy, grown_field(seed_xy), 2.5)
    return heights, trend + smooth(xy)


def _trend(bounds: np.ndarray, xy: np.ndarray, z: np.ndarray, seeds: np.ndarray) -> HeightField:
    """A stiff surface that settles on the lowest points, as in Kraus and Pfeifer's robust interpolation (1998)."""
    raster, xy, z = Raster.over(bounds, _TREND_CELL), xy[seeds], z[seeds]
    base = float(np.median(z))
    residuals = z = z - base
    for step in range(5):
        lowest = raster.lowest(xy, residuals)
        offsets = residuals[lowest] - (0.0 if step else np.median(residuals[lowest]))
        tolerance = np.where(offsets > 0, 8.0 / 1.6**step, 12.0) if step else 4 * np.quantile(np.abs(offsets), 0.8) + 1
        weights = 1 / (1 + (offsets / tolerance) ** 2) ** 2
        field = fit_planes(raster, xy[lowest], z[lowest], _TREND_REACH, weights + 1e-3)
        residuals = z - field(xy)
    return HeightField(raster, field.heights + base)


def _pits(bounds: np.ndarray, xy: np.ndarray, z: np.ndarray) -> np.ndarray:
    """(N,) bool: points far below nearly all around them, which are reflections and would pull the terrain down."""
    raster, pits = Raster.over(bounds, _PIT_CELL), np.zeros(len(z), bool)
    cells = raster.cells(xy)
    for _ in range(2):
        floor = raster.floor(xy, np.where(pits, np.inf, z))
        fourth_lowest = scipy.ndimage.rank_filter(floor, 3, size=5, mode="constant", cval=np.inf)
        pits |= z < np.where(np.isfinite(fourth_lowest), fourth_lowest - _PIT_DEPTH, -np.inf).ravel()[cells]
    return pits


def _filled(image: np.ndarray) -> np.ndarray:
    """With each NaN replaced by the nearest value."""
    nearest = scipy.ndimage.distance_transform_edt(np.isnan(image), return_distances=False, return_indices=True)
    return image[tuple(nearest)]


def _open_progressively(floor: np.ndarray, cell: float) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
    """The cells that are ground if the terrain is gentle, those that are if it is rough, and some of the openings."""
    gentle, rough, shown = np.ones(floor.shape, bool), np.ones(floor.shape, bool), []
    previous = floor = np.pad(floor, _ROUGH_RADIUS, "edge")  # Or a slope that rises to the edge would be cut off.
    inner = (slice(_ROUGH_RADIUS, -_ROUGH_RADIUS),) * 2
    for radius in _RADII:
        opened = scipy.ndimage.grey_opening(floor, size=2 * max(1, round(radius / cell)) + 1, mode="nearest")
        drop, reach = (previous - opened)[inner], max(radius, cell)
        gentle &= drop < min(_GENTLE_STEP, 0.1 + _GENTLE_SLOPE * reach)
        if radius <= _ROUGH_RADIUS:
            rough &= drop < _ROUGH_SLOPE * reach
        shown += [opened[inner]] if radius in _SHOWN_RADII else []
        previous = opened
    return gentle, rough, shown


def _grown(floor: np.ndarray, gentle: np.ndarray, rough: np.ndarray, cell: float) -> np.ndarray:
    """The gentle ground, and the rough ground that can be reached from much of it without climbing a wall."""
    joined = np.zeros((2 * floor.shape[0] - 1, 2 * floor.shape[1] - 1), bool)
    joined[::2, ::2] = rough
    joined[1::2, ::2], joined[::2, 1::2] = (np.abs(np.diff(floor, axis=axis)) < 0.3 + 0.5 * cell for axis in (0, 1))
    patches = scipy.ndimage.label(joined)[0][::2, ::2]
    share = np.bincount(patches.ravel(), gentle.ravel()) / np.bincount(patches.ravel()).clip(min=1)
    return gentle | (rough & (share > 0.15)[patches])


def _lower_envelope(field: HeightField, xy: np.ndarray, z: np.ndarray) -> HeightField:
    """A field that passes under low vegetation, where one through every cell's lowest point passes through it."""
    smooth = fit_planes(field.raster, xy, z, 1.5)
    above = np.maximum(z - smooth(xy), 0)
    weights = 1 / (1 + (above / 0.08) ** 2) + 1e-3
    lowered = fit_planes(field.raster, xy, z, 1.2, weights)
    near = scipy.ndimage.maximum_filter(field.raster.image(xy, np.ones(len(xy)), 0.0), 3) > 0
    return HeightField(field.raster, np.where(near, lowered.heights, field.heights))
