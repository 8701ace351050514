"""A spinning LiDAR, simulated by casting rays at simple solids that stand on flat ground."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from voxloom.datasets.labelled import LabelledCloud
from voxloom.geometry.cloud import PointCloud


@dataclass(frozen=True)
class Solid:
    """An upright box, cylinder or ellipsoid, in metres."""

    shape: Literal["box", "cylinder", "ellipsoid"]
    centre: tuple[float, float, float]
    half_size: tuple[float, float, float]
    label: int
    reflectance: float
    yaw: float = 0.0
    roughness: float = 0.0
    """How deep rays go in before they return, as in foliage."""
    porosity: float = 0.0
    """The share of rays that pass through."""


@dataclass(frozen=True, kw_only=True)
class Lidar:
    beams: int = 32
    columns: int = 900
    elevation: tuple[float, float] = (math.radians(-24), math.radians(8))
    max_range: float = 60.0
    noise: float = 0.012
    """Standard deviation of ranges, in metres."""

    def directions(self) -> np.ndarray:
        """(columns, beams, 3) unit rays, in the sensor's frame."""
        azimuth = np.arange(self.columns)[:, None] * (2 * np.pi / self.columns)
        pitch = np.linspace(*self.elevation, self.beams)[None]
        parts = np.cos(azimuth) * np.cos(pitch), np.sin(azimuth) * np.cos(pitch), np.sin(pitch)
        return np.stack(np.broadcast_arrays(*parts), axis=-1)

    def scan(
        self,
        solids: Sequence[Solid],
        ground: tuple[int, float],
        world_from_sensor: np.ndarray,
        rng: np.random.Generator,
    ) -> LabelledCloud:
        """One sweep in the sensor's frame. `ground` is the label and the reflectance of the plane z = 0."""
        local = self.directions()
        rays, eye = local @ world_from_sensor[:3, :3].T, world_from_sensor[:3, 3]
        with np.errstate(divide="ignore", invalid="ignore"):
            ranges = np.where(rays[..., 2] < 0, -eye[2] / rays[..., 2], np.inf)
            hit = np.full(ranges.shape, len(solids))
            for index, solid in enumerate(solids):
                columns = self._columns_facing(solid, world_from_sensor)
                if len(columns):
                    distance = _distances(solid, eye, rays[columns], rng)
                    nearer = distance < ranges[columns]
                    ranges[columns] = np.where(nearer, distance, ranges[columns])
                    hit[columns] = np.where(nearer, index, hit[columns])
        seen = (ranges < self.max_range) & (rng.random(ranges.shape) > 0.02)
        labels, reflectance = np.array([*((solid.label, solid.reflectance) for solid in solids), ground])[hit[seen]].T
        measured = ranges[seen] + rng.normal(0, self.noise, len(labels))
        intensity = reflectance * (1 - 0.4 * measured / self.max_range) + rng.normal(0, 0.04, len(labels))
        xyz = (local[seen] * measured[:, None]).astype(np.float32)
        cloud = PointCloud(xyz, fields={"intensity": intensity.clip(0, 1).astype(np.float32)})
        return LabelledCloud(cloud, labels.astype(np.int64))

    def _columns_facing(self, solid: Solid, world_from_sensor: np.ndarray) -> np.ndarray:
        """The columns whose rays can meet the solid's bounding sphere."""
        x, y, _ = (np.array(solid.centre) - world_from_sensor[:3, 3]) @ world_from_sensor[:3, :3]
        distance, radius = math.hypot(x, y), math.hypot(*solid.half_size)
        if distance <= radius:
            return np.arange(self.columns)
        if distance - radius > self.max_range:
            return np.arange(0)
        middle, half = (angle * self.columns / math.tau for angle in (math.atan2(y, x), math.asin(radius / distance)))
        return np.arange(math.floor(middle - half), math.ceil(middle + half) + 1) % self.columns


def _distances(solid: Solid, eye: np.ndarray, rays: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """How far each ray goes before the solid returns it; infinity if it does not."""
    cos, sin = math.cos(solid.yaw), math.sin(solid.yaw)
    to_unit = np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]]) / np.array(solid.half_size)[:, None]
    start, step = to_unit @ (eye - solid.centre), to_unit @ rays.reshape(-1, 3).T
    # In the solid's own frame it is a unit ball on its round axes, cut by slabs on the others.
    round_axes = {"box": 0, "cylinder": 2, "ellipsoid": 3}[solid.shape]
    enter, leave = np.full(step.shape[1], -np.inf), np.full(step.shape[1], np.inf)
    if round_axes:
        origin, along = start[:round_axes], step[:round_axes]
        a, b = (along * along).sum(axis=0), origin @ along
        root = np.sqrt(b * b - a * (origin @ origin - 1))
        enter, leave = (-b - root) / a, (-b + root) / a
    for axis in range(round_axes, 3):
        near, far = (-1 - start[axis]) / step[axis], (1 - start[axis]) / step[axis]
        enter, leave = np.maximum(enter, np.minimum(near, far)), np.minimum(leave, np.maximum(near, far))
    returns = (enter > 0) & (enter < leave)
    if solid.porosity:
        returns &= rng.random(len(enter)) > solid.porosity
    if solid.roughness:
        enter = enter + rng.exponential(solid.roughness, len(enter))
    return np.where(returns, enter, np.inf).reshape(rays.shape[:-1])
