"""A cloud prepared for alignment, and the choice of the scale at which to prepare it.

This package computes in float64 NumPy arrays, in the clouds' own positions, so georeferenced coordinates stay exact.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from voxloom.ops.spatial import Tree, cell_means, fit_planes

_NEIGHBOURS = 12
_SAMPLED = 16_000
_WILD = 100.0


@dataclass(frozen=True, eq=False)
class Surface:
    """Points about one voxel apart, with the plane through each."""

    xyz: np.ndarray
    """(N, 3)."""
    normals: np.ndarray
    """(N, 3) unit vectors, of either sign."""
    flatness: np.ndarray
    """(N,) from 0, where the normal means nothing, to 1 on a plane."""
    filled: np.ndarray
    """(N,) from 0, where the neighbours are strung along scan lines and may span no real plane, to 1."""
    voxel: float
    labels: np.ndarray | None = None
    """(N,) classes. Where both surfaces have them, points match only within a class."""

    def __len__(self) -> int:
        return len(self.xyz)

    @cached_property
    def tree(self) -> Tree:
        return Tree(self.xyz)

    def nearest(self, xyz: np.ndarray, voxels: float) -> np.ndarray:
        """(...) the row nearest to each of (..., 3) points, or -1 where none is within so many voxels."""
        return self.tree.query(xyz.reshape(-1, 3), 1, voxels * self.voxel)[1].reshape(xyz.shape[:-1])

    def select(self, rows: np.ndarray) -> "Surface":
        labels = None if self.labels is None else self.labels[rows]
        return Surface(self.xyz[rows], self.normals[rows], self.flatness[rows], self.filled[rows], self.voxel, labels)

    def informative(self, count: int) -> "Surface":
        """At most `count` points, favouring those that face a way that few others do, since they fix the pose."""
        if len(self) <= count:
            return self
        information = self.normals.T @ self.normals / len(self) + 0.02 * np.eye(3)
        leverage = dot(self.normals @ np.linalg.inv(information), self.normals)
        running = np.cumsum(leverage * (0.25 + self.flatness))
        return self.select(np.unique(running.searchsorted((np.arange(count) + 0.5) * (running[-1] / count))))


def thinned(rows: np.ndarray, most: int) -> np.ndarray:
    """A view of every so many rows, of which there are then at most `most`."""
    return rows[:: len(rows) // most + 1]


def dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """(N,) the products of two sets of (N, 3) vectors, row by row."""
    return np.einsum("ij,ij->i", a, b)


def downsample(xyz: np.ndarray, voxel: float, axes: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The (M, 3) centroids of the voxels that (N, 3) points occupy, and the (M,) first point of each.

    `axes` is a (3, 4) `grid_from_xyz` that turns and places the grid. By default it is centred on the median point.
    """
    if axes is None:
        axes = np.c_[np.eye(3), -np.median(thinned(xyz, 100), axis=0) if len(xyz) else np.zeros(3)]
    return cell_means(xyz, axes / voxel + [0, 0, 0, 0.5])


def prepare(xyz: np.ndarray, voxel: float) -> Surface:
    """The surface of (N, 3) finite points, at a voxel size in their unit."""
    return surface_of(downsample(xyz, voxel)[0], voxel)


def surface_of(xyz: np.ndarray, voxel: float, labels: np.ndarray | None = None) -> Surface:
    """The surface of points that are already about `voxel` apart."""
    tree = Tree(xyz)
    surface = Surface(xyz, *planes_at(xyz, xyz, tree, voxel), voxel, labels)
    vars(surface)["tree"] = tree
    return surface


def planes_at(
    places: np.ndarray, xyz: np.ndarray, tree: Tree, voxel: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A `Surface`'s normals, flatness and fill at (M, 3) places on a cloud. `tree` is that of `xyz`."""
    distances, rows = tree.query(places, _NEIGHBOURS)
    normals, variances = fit_planes(xyz, rows)
    thin, narrow, long = variances.T
    flatness = np.clip((narrow - thin) / (narrow + 0.02 * long + np.finfo(float).tiny), 0, 1)
    # The farthest neighbour is about two voxels off on a surface, and four or more along a line.
    return normals, flatness, np.clip(4.2 - distances[:, -1] / voxel, 0, 1)


class Extent:
    """What a sample of a cloud says about its size. It is the same however the cloud is turned, moved or scaled."""

    def __init__(self, xyz: np.ndarray) -> None:
        if len(xyz) > _SAMPLED:
            xyz = xyz[np.sort(np.random.default_rng(0).integers(len(xyz), size=_SAMPLED))]
        ranges = np.abs(xyz - np.median(thinned(xyz, 500), axis=0)) @ np.ones(3)
        self.sample = xyz[ranges <= _WILD * np.quantile(ranges, 0.9)]
        self.centre = np.ones(len(self.sample)) @ self.sample / len(self.sample)
        offsets = self.sample - self.centre
        variances, directions = np.linalg.eigh(offsets.T @ offsets / len(offsets))
        self.radius = math.sqrt(max(0.0, variances.sum()))
        """The root-mean-square distance from the centre."""
        self.axes = np.c_[directions.T, -directions.T @ self.centre]
        """A grid along the principal axes cuts a cloud into the same voxels in any pose."""
        self.distinct = len(downsample(self.sample, self.radius * 1e-4, self.axes)[1]) if self.radius else 1

    def voxel_for(self, count: int) -> float:
        """The size at which the sample occupies about `count` voxels, or fewer if it is too sparse for that."""
        wanted = min(count, 0.7 * self.distinct)
        voxel = 3 * self.radius / math.sqrt(wanted)
        for _ in range(12):
            ratio = len(downsample(self.sample, voxel, self.axes)[1]) / wanted
            voxel *= ratio**0.65
            if abs(ratio - 1) < 0.1:
                break
        return voxel
