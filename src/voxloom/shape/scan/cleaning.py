"""Which points of a cloud lie on a surface, and at what density that surface shows through the noise."""

import functools
from dataclasses import dataclass

import numpy as np

from voxloom.errors import InputError
from voxloom.ops.spatial import Tree, cell_means, fit_planes

FEWEST_POINTS = 50
_NEIGHBOURS = 16
_MOST_POINTS = 400_000
_FINEST_CELL = 1e-3
"""As a share of the cloud's diagonal. No field resolves less."""
_FAR = 20.0
_PROBES = 2000
_CLEAR, _MURKY = 0.12, 0.35
"""Of a neighbourhood's variance across its plane, over the lesser one along it. Points that fill a volume have 0.6."""
_SPARSE = 2.0
"""A neighbourhood that is so many times wider than the usual one has to prove that it is a surface."""


@dataclass(frozen=True)
class Neighbourhoods:
    """Points, each with its nearest others and the plane through those."""

    xyz: np.ndarray
    """(N, 3)."""
    rows: np.ndarray
    """(N, k) the neighbours, nearest first."""
    distances: np.ndarray
    """(N, k)."""
    normals: np.ndarray
    """(N, 3) unit vectors of either sign."""
    variances: np.ndarray
    """(N, 3) principal variances, ascending."""

    @staticmethod
    def of(xyz: np.ndarray) -> "Neighbourhoods":
        distances, rows = (np.ascontiguousarray(found[:, 1:]) for found in Tree(xyz).query(xyz, _NEIGHBOURS + 1))
        return Neighbourhoods(xyz, rows, distances, *fit_planes(xyz, rows))

    @functools.cached_property
    def spacing(self) -> np.ndarray:
        """(N,) the side of the square of surface that falls to each point."""
        radii = self.distances[:, -1]
        return np.sqrt(np.pi / _NEIGHBOURS) * radii[self.rows].mean(axis=1)

    @property
    def heights(self) -> np.ndarray:
        """(N,) of each point above the plane of its neighbours."""
        return ((self.xyz - self.xyz[self.rows].mean(axis=1)) * self.normals).sum(axis=1)


def thinned(xyz: np.ndarray, name: str) -> tuple[np.ndarray, np.ndarray]:
    """(M, 3) means of the points in small cells, without those far from all the rest, and (M,) a row of each cell."""
    offsets = np.linalg.norm(xyz - np.median(xyz, axis=0), axis=1)
    near = np.flatnonzero(offsets <= _FAR * np.quantile(offsets, 0.9))
    low, high = np.quantile(xyz[near], [0.01, 0.99], axis=0)
    cell = _FINEST_CELL * float(np.linalg.norm(high - low))
    if not cell:
        raise InputError(f"{name} has no extent: its points are all in one place. Check how it was exported.")
    while True:
        means, first = cell_means(xyz[near] - low, np.eye(3, 4) / cell)
        if len(means) <= _MOST_POINTS:
            return means + low, near[first]
        cell *= max(1.1, (len(means) / _MOST_POINTS) ** 0.5)


def surface_rows(xyz: np.ndarray, name: str) -> np.ndarray:
    """The rows of (N, 3) points that are no outliers, thinned at random until neighbours lie beside each other."""
    rows = _clear_subset(xyz, name)
    for _ in range(2):
        require_enough(len(rows), name)
        rows = rows[_on_surface(Neighbourhoods.of(xyz[rows]))]
    require_enough(len(rows), name)
    return rows


def require_enough(count: int, name: str) -> None:
    if count < FEWEST_POINTS:
        raise InputError(
            f"{name} has no faces, and only {count} usable points. A surface needs at least {FEWEST_POINTS} distinct "
            "ones. Give a denser scan, or a mesh."
        )


def _clear_subset(xyz: np.ndarray, name: str) -> np.ndarray:
    """Where noise is deeper than the spacing, or scan lines lie far apart, near neighbours say nothing of a plane."""
    require_enough(len(xyz), name)
    rows, thickness = np.random.default_rng(0).permutation(len(xyz)), {}
    count = len(rows)
    while count >= FEWEST_POINTS:
        some = xyz[rows[:count]]
        across, narrow, wide = fit_planes(some, Tree(some).query(some[:_PROBES], _NEIGHBOURS)[1])[1].T
        on_a_line = narrow <= 0.05 * wide
        thickness[count] = float(np.median(np.where(on_a_line, 1, across / np.maximum(narrow, 1e-300))))
        if thickness[count] <= _CLEAR:
            break
        count //= 2
    count = min(thickness, key=thickness.__getitem__)
    if thickness[count] > _MURKY:
        raise InputError(
            f"The points of {name} lie along lines or fill a volume, so they show no surface. "
            "Give a scan of a surface, with less noise or more points."
        )
    return np.sort(rows[:count])


def _on_surface(points: Neighbourhoods) -> np.ndarray:
    """(N,) bool. Sparse parts of a surface stay, since they are flat and outliers are not."""
    radii, (across, narrow, _) = points.distances[:, -1], points.variances.T
    scattered = (radii > _SPARSE * np.median(radii)) & (across > _CLEAR * narrow)
    depths = np.sqrt(np.median(across[points.rows], axis=1))
    lifted = np.abs(points.heights) > np.maximum(5 * depths, 0.5 * np.median(radii[points.rows], axis=1))
    outliers = scattered | lifted
    return ~outliers & (outliers[points.rows].mean(axis=1) < 0.5)
