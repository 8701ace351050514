"""From a cloud to a network's input. Training and prediction share this, and the model's card records it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from voxloom.errors import InputError
from voxloom.geometry.cloud import PointCloud
from voxloom.io.columns import blocks
from voxloom.io.fields import find_field
from voxloom.ops.point_voxel import points_to_voxels
from voxloom.ops.spatial import Voxelization, voxel_size_holding, voxelize, without_strays
from voxloom.segment.backbones.minkunet import STAGES

GEOMETRIC = ("xyz", "z", "range", "height")
_WIDTHS = {"xyz": 3, "colors": 3}
_GROUND_CELL = 32
"""The width, in voxels, of the columns in which the ground is looked for."""
_SIZED_POINTS = 200_000
_OPTIONAL = ("intensity", "colors", "return_number", "number_of_returns")


@dataclass(frozen=True)
class Points:
    """The valid points of a cloud, ready to be cropped, augmented and voxelised."""

    xyz: np.ndarray
    """(N, 3) float32 metres, from an origin on the coarsest voxel grid."""
    values: np.ndarray
    """(N, F) float32 features, not yet standardised."""


@dataclass(frozen=True, kw_only=True)
class Preprocessing:
    voxel_size: float = 0.05
    """In metres."""
    features: tuple[str, ...] = ()
    """`xyz`, `z` and `range` (from a scanner at the origin), `height` (above the ground), `colors`, or a field."""
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()

    @property
    def channels(self) -> int:
        """The features, each voxel's mean position within itself, and a constant that marks it as occupied."""
        return len(self.mean) + 4

    def columns(self) -> dict[str, slice]:
        """Where each feature lies in `Points.values`."""
        ends = np.cumsum([0, *(_WIDTHS.get(name, 1) for name in self.features)]).tolist()
        return {name: slice(ends[index], ends[index + 1]) for index, name in enumerate(self.features)}

    def points(self, cloud: PointCloud) -> Points:
        """The features of a cloud's valid points. They are made in blocks, so that a huge cloud is never copied."""
        fields, spans = self.fields_of(cloud), self.columns()
        xyz, units, valid = cloud.xyz, cloud.unit_lengths, np.flatnonzero(cloud.valid)
        block = self.voxel_size * max(2**STAGES, _GROUND_CELL)
        middle = np.median(xyz[valid[:: len(valid) // 1000 + 1]] * units, axis=0) if len(valid) else np.zeros(3)
        local = np.empty((len(valid), 3), np.float32)
        values = np.empty((len(valid), sum(_WIDTHS.get(name, 1) for name in self.features)), np.float32)
        for part in blocks(len(valid)):
            rows = valid[part]
            metres = xyz.take(rows, axis=0) * units
            # Subtracted in float64: float32 resolves only half a metre at a UTM northing.
            offsets = metres - np.round(middle / block) * block
            if not np.abs(offsets).max() < 2**30 * self.voxel_size:
                raise InputError(
                    f"{cloud.name} has points too far apart for voxels of {self.voxel_size} m. Check its units."
                )
            local[part] = offsets
            for name in spans.keys() - {"height"}:
                feature = position_feature(name, metres) if name in GEOMETRIC else fields[name].take(rows, axis=0)
                values[part, spans[name]] = feature.reshape(len(rows), -1)
        if "height" in spans:
            values[:, spans["height"].start] = height_above_ground(local, _GROUND_CELL * self.voxel_size)
        return Points(local, values)

    def fields_of(self, cloud: PointCloud) -> dict[str, np.ndarray]:
        """The colours and fields that the model reads, or an error if the cloud lacks one."""
        fields = {}
        for name in (each for each in self.features if each not in GEOMETRIC):
            if (values := find_field(cloud, name)) is None:
                present = ", ".join([*cloud.fields, *(["colors"] if cloud.colors is not None else [])])
                raise InputError(
                    f"{cloud.name} has no '{name}', which this model reads; it has {present or 'only x, y, z'}. "
                    "Export the cloud with that field, or train without it, as in --features height."
                )
            fields[name] = values
        return fields

    def voxels(self, points: Points) -> tuple[Voxelization, Tensor]:
        """The cells of some points, and their (M, channels) input features."""
        xyz = torch.from_numpy(points.xyz) / self.voxel_size
        cells = voxelize(xyz, 1.0)
        standard = (torch.from_numpy(points.values) - torch.tensor(self.mean)) / torch.tensor(self.std)
        rows = [standard.nan_to_num(0.0).clamp(-10, 10), 4 * (xyz - xyz.floor() - 0.5), torch.ones(len(xyz), 1)]
        return cells, points_to_voxels(torch.cat(rows, dim=1), cells.inverse, len(cells.coords))


def position_feature(name: str, metres: np.ndarray) -> np.ndarray:
    return np.hypot(metres[:, 0], metres[:, 1]) if name == "range" else metres if name == "xyz" else metres[:, 2]


def height_above_ground(xyz: np.ndarray, cell: float) -> np.ndarray:
    """(N,) heights above the lowest level in the 3 x 3 columns around each point.

    A column's level is a low quantile of its points, since reflections leave stray ones under the ground.
    """
    if not len(xyz):
        return xyz[:, 2]

    def keys(rows: slice) -> np.ndarray:
        x, y = np.floor(xyz[rows, :2] / cell).astype(np.int64).T
        return (x << 32) + y

    parts = list(blocks(len(xyz), 2**20))
    columns = np.unique(np.concatenate([np.unique(keys(rows)) for rows in parts]))
    bottom = float(xyz[:, 2].min())
    span = float(xyz[:, 2].max()) - bottom + 1
    column_of, heights = np.empty(len(xyz), np.int32), np.empty(len(xyz))
    for rows in parts:
        column_of[rows] = np.searchsorted(columns, keys(rows))
        heights[rows] = column_of[rows] * span + (xyz[rows, 2].astype(np.float64) - bottom)
    heights.sort()  # By column, and by height within each.
    starts = np.searchsorted(heights, np.arange(len(columns)) * span)
    counts = np.diff(starts, append=len(xyz))
    level = heights[starts + counts // 20] - np.arange(len(columns)) * span + bottom
    ground = level.copy()
    for shift in [(dx << 32) + dy for dx in (-1, 0, 1) for dy in (-1, 0, 1)]:
        at = np.searchsorted(columns, columns + shift).clip(max=len(columns) - 1)
        ground = np.where((columns[at] == columns + shift) & (counts[at] >= 20), np.minimum(ground, level[at]), ground)
    for rows in parts:
        heights[rows] = xyz[rows, 2] - ground[column_of[rows]]
    return heights


def choose_features(clouds: Sequence[PointCloud], sensor_frame: bool) -> tuple[str, ...]:
    """Height, with the position relative to the scanner where it is known, and what all the clouds have and vary in."""
    found = {name: [find_field(cloud, name) for cloud in clouds] for name in _OPTIONAL}
    useful = [
        name
        for name, fields in found.items()
        if all(each is not None for each in fields)
        and any(each is not None and (each != each[:1]).any() for each in fields)
    ]
    return ("height", *(("z", "range") if sensor_frame else ()), *useful)


def choose_voxel_size(clouds: Sequence[PointCloud]) -> float:
    """The round size at which a voxel holds about 1.4 distinct points, as 5 cm does in a LiDAR sweep."""
    sizes = []
    for cloud in clouds[:: len(clouds) // 3 + 1]:
        xyz = without_strays(cloud.xyz[cloud.valid] * cloud.unit_lengths)
        if len(xyz) > _SIZED_POINTS:  # A patch, not a thinning, which would change the density.
            distances = np.linalg.norm(xyz - xyz[len(xyz) // 2], axis=1)
            xyz = xyz[np.argpartition(distances, _SIZED_POINTS)[:_SIZED_POINTS]]
        if xyz.any():
            sizes.append(voxel_size_holding(xyz, 1.4))
    return float(f"{np.median(sizes):.1g}") if sizes else 0.05


def fit_preprocessing(clouds: Sequence[PointCloud], voxel_size: float, features: Sequence[str]) -> Preprocessing:
    """Measure the mean and spread of the features of some training clouds."""
    plain = Preprocessing(voxel_size=voxel_size, features=tuple(features))
    values = np.ma.masked_invalid(np.concatenate([plain.points(c).values[:: len(c) // 20_000 + 1] for c in clouds]))
    low, high = np.nanquantile(np.r_[values.filled(np.nan), np.zeros((1, values.shape[1]))], [0.001, 0.999], axis=0)
    reach = 10 * (high - low) + np.where(high > low, 0, np.inf)
    values = np.ma.masked_where((values < low - reach) | (values > high + reach), values)  # One wild value would rule.
    mean, std = np.ma.filled(values.mean(axis=0, dtype=float), 0.0), np.ma.filled(values.std(axis=0, dtype=float), 1.0)
    std = np.where(std > 1e-6, std, 1.0)
    return Preprocessing(
        voxel_size=voxel_size, features=plain.features, mean=tuple(mean.tolist()), std=tuple(std.tolist())
    )
