"""Whether a cloud is a survey from the air, upright and in metres, judged by its shape alone."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from voxloom.errors import InputError
from voxloom.geometry.cloud import PointCloud
from voxloom.io.asprs import GROUND, WATER
from voxloom.io.crs import FOOT
from voxloom.io.predictions import CLASSIFICATION, numbers
from voxloom.segment.preprocessing import echoes
from voxloom.segment.terrain import find_terrain, ground_spacing

_SAMPLE = 400_000
_SMALLEST_AREA, _ROOM_HEIGHT, _SWEEP_WIDTH = 150.0, 6.5, 500.0
_LOWEST_IN_FEET, _MOST_LOW_IN_FEET, _TRIED = 17.0, 0.12, 60_000
_SURVEY_AREA = 600.0
_PURPOSE = (
    "This model is for airborne LiDAR and drone surveys. For other scans, train one on your own: "
    "voxloom train minkunet-small --data FOLDER."
)


class _Columns(NamedTuple):
    """The points over each occupied cell of a grid."""

    counts: np.ndarray
    bottoms: np.ndarray
    spans: np.ndarray
    of_point: np.ndarray


def _columns(xyz: np.ndarray, cell: float) -> _Columns:
    keys = np.floor((xyz[:, :2] - xyz[0, :2]) / cell).clip(-1e9, 1e9).astype(np.int64) @ [1 << 32, 1]
    _, inverse, counts = np.unique(keys, return_inverse=True, return_counts=True)
    bottoms, tops = np.full(len(counts), np.inf), np.full(len(counts), -np.inf)
    np.minimum.at(bottoms, inverse, xyz[:, 2])
    np.maximum.at(tops, inverse, xyz[:, 2])
    return _Columns(counts, bottoms, tops - bottoms, inverse)


def _thinned(count: int) -> np.ndarray:
    """Rows at random, since every nth one can be a single beam or a single return."""
    return np.arange(count) if count <= _SAMPLE else np.random.default_rng(0).integers(count, size=_SAMPLE)


def stature(xyz: np.ndarray, spacing: float) -> float:
    """How tall the taller trees and buildings among (N, 3) points are, or 0 if there are hardly any."""
    spans = _columns(xyz[_thinned(len(xyz))], float(np.clip(12 * spacing, 3, 9))).spans
    tall = spans[spans > 2]
    return float(np.quantile(tall, 0.85)) if len(tall) >= max(10, 0.02 * len(spans)) else 0.0


def is_survey(cloud: PointCloud) -> bool:
    """Whether it covers enough land, evenly enough, for the terrain to be found."""
    xyz = cloud.valid_metres()[_thinned(int(cloud.valid.sum()))]
    return (
        len(xyz) > 0 and 9 * len(_columns(xyz, 3.0).counts) >= _SURVEY_AREA and not _thins_out(xyz, _columns(xyz, 2.0))
    )


def check_not_degrees(cloud: PointCloud, xyz: np.ndarray) -> None:
    sample = xyz[_thinned(len(xyz))]
    width, height = np.ptp(sample[:, :2], axis=0).max(), np.ptp(sample[:, 2])
    if width < 0.5 and height > 10 * width and np.abs(sample[:, :2]).max() <= 360 and len(xyz) > 100:
        raise InputError(
            f"{cloud.name} is {width:.2g} units wide and {height:.3g} high, so x and y seem to be degrees, though it "
            "does not say so. Reproject it to metres, or save it with its coordinate system."
        )


def check_upright(cloud: PointCloud, xyz: np.ndarray) -> None:
    """Refuse depths that pass for heights. `xyz` is of the valid points."""
    rows = _thinned(len(xyz))
    sample, kinds = xyz[rows], echoes(cloud, np.flatnonzero(cloud.valid)[rows])
    if len(kinds) > 1 and kinds[:, 0].sum() > 100:
        split, early = sample[kinds[:, 1] > 0], kinds[kinds[:, 1] > 0, 0] > 0
        columns = _columns(split, 5.0)
        above = split[:, 2] - (np.bincount(columns.of_point, split[:, 2]) / columns.counts)[columns.of_point]
        if above[early].mean() < -0.3:
            raise InputError(
                f"{cloud.name} has its first returns below its last ones, so z seems to point down. Give --up=-z if "
                "so, or --up z if not."
            )


def check_airborne(cloud: PointCloud, xyz: np.ndarray) -> None:
    """Refuse a sweep, a room, an object and open water, for which a model of land from above has no right answer."""
    sample = xyz[_thinned(len(xyz))]
    low, high = np.quantile(sample, [0.01, 0.99], axis=0)
    coarse, extent = _columns(sample, 2.0), high - low
    unplaced = not cloud.metadata.get("crs") and np.abs(high[:2]).max() < 1e4
    single = np.isnan(echoes(cloud, np.arange(1))).all()
    if extent.max() < _SWEEP_WIDTH and (single or not cloud.metadata.get("crs")) and _thins_out(sample, coarse):
        raise InputError(f"{cloud.name} thins out around a scanner, as a scan from the street does. {_PURPOSE}")
    if unplaced and single and 4 * len(coarse.counts) < _SMALLEST_AREA:
        raise InputError(f"{cloud.name} is {extent[:2].max():.2g} m across, like a room or an object. {_PURPOSE}")
    if single and extent[2] < _ROOM_HEIGHT:
        fine = _columns(sample, 0.3)
        level_floor = np.mean(np.abs(coarse.bottoms - np.median(coarse.bottoms)) < 0.05) > 0.7
        if level_floor and fine.counts[fine.spans > 1.8].sum() > 0.3 * len(sample):
            raise InputError(f"{cloud.name} has a level floor with walls or a ceiling, as rooms do. {_PURPOSE}")
    if is_unclassified_water(cloud, sample):
        raise InputError(
            f"{cloud.name} is one level sheet with nothing on it, and this model cannot tell water from ground. Give "
            "its points the class 9 if it is water and 2 if not, or join it to a tile that has land."
        )


def _thins_out(xyz: np.ndarray, columns: _Columns) -> bool:
    """Whether a tenth of the ground holds most of the points, and far more lie near their middle than farther out."""
    counts = columns.counts
    if len(counts) <= 100 or np.sort(counts)[-len(counts) // 10 :].sum() < 0.5 * len(xyz):
        return False
    distances = np.bincount(columns.of_point, np.hypot(*(xyz[:, :2] - np.median(xyz[:, :2], axis=0)).T)) / counts
    outwards = counts[distances.argsort()]
    return bool(outwards[: len(counts) // 8].mean() > 6 * outwards[len(counts) // 2 :].mean())


def is_unclassified_water(cloud: PointCloud, xyz: np.ndarray) -> bool:
    """Bare, and dead level; or nearly level, and answering only here and there, which a field does not."""
    columns, given = _columns(xyz.take(_thinned(len(xyz)), axis=0), 5.0), numbers(cloud, CLASSIFICATION)
    if given is not None and np.isin(given, (GROUND, WATER)).mean() > 0.5:
        return False
    if len(columns.counts) < 30 or np.quantile(columns.spans, 0.98) > 0.8:
        return False
    tides, (few, many) = np.ptp(np.quantile(columns.bottoms, [0.05, 0.95])), np.quantile(columns.counts, [0.3, 0.9])
    return bool(tides < 0.1 or (tides < 1.0 and many > 2.8 * few))


def check_not_a_town_in_feet(
    cloud: PointCloud, classify: Callable[[PointCloud], tuple[np.ndarray, np.ndarray]], building: int
) -> None:
    """Low houses in feet are as high as a city in metres. But they lack anything of a car's height, and puzzle a model.

    Args:
        cloud: One that states no unit.
        classify: Gives a cloud's labels and their probabilities.
        building: That class's label.
    """
    xyz = cloud.valid_metres()
    if len(xyz) < 1000 or stature(xyz, ground_spacing(xyz)) < _LOWEST_IN_FEET:
        return
    distances = np.abs(xyz[:, :2] - np.median(xyz[:, :2], axis=0)).max(axis=1)
    nearest = np.sort(np.argsort(distances)[:_TRIED])
    middle, xyz = cloud.select(np.flatnonzero(cloud.valid)[nearest]), xyz[nearest] - xyz[nearest[0]]
    heights = find_terrain(xyz, ground_spacing(xyz)).heights
    raised = heights > 0.5
    if not raised.any() or np.mean(heights[raised] < 2.5) > _MOST_LOW_IN_FEET:
        return
    (as_metres, in_metres), (as_feet, in_feet) = (
        classify(replace(middle, xyz=middle.xyz * unit)) for unit in (1, FOOT)
    )
    raised = heights > 1.6
    built = np.mean((as_metres == building) & (as_feet == building) & (in_feet > 0.9)) > 0.02
    if built and (1 - in_metres[raised]).sum() > 0.8 * (1 - in_feet[raised]).sum():
        raise InputError(
            f"{cloud.name} states no unit, and looks more like a town in feet than one in metres. Give "
            "--metres-per-unit foot or us-foot, or 1 if it is in metres."
        )
