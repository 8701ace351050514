"""A first closed surface through oriented points: Poisson reconstruction (Kazhdan, 2005), by cosine transforms.

It settles what is inside, and bridges holes. Its detail does not matter, since the patches move it afterwards.
"""

import itertools
from dataclasses import dataclass

import numpy as np
import scipy.fft
import torch
from scipy import ndimage
from torch.nn import functional

from voxloom.geometry.mesh import Mesh
from voxloom.ops.isosurface import marching_cubes
from voxloom.shape.scan.cleaning import Neighbourhoods

_MOST_CELLS = 2**24
_OCTAVES = 4
_MARGIN, _WALL, _LARGEST_CELL = 0.1, 0.99, 0.025
_CELL, _BLUR = 0.9, 0.7
"""In spacings of the points, and in cells."""
_LEVEL_CELLS = 4


@dataclass(frozen=True)
class _Grid:
    """Values lie at the centres of cells."""

    low: np.ndarray
    size: np.ndarray
    shape: np.ndarray

    @property
    def cell(self) -> np.ndarray:
        return self.size / self.shape

    def coarser(self, factor: int) -> "_Grid":
        return _Grid(self.low, self.size, self.shape // factor)

    def index(self, xyz: np.ndarray) -> np.ndarray:
        return (xyz - self.low) / self.cell - 0.5

    def splat(self, xyz: np.ndarray, values: np.ndarray) -> np.ndarray:
        """The grid of (N,) values, each shared among the eight cells around its point."""
        index, total = self.index(xyz), np.zeros(self.shape.prod(), np.float32)
        below = np.floor(index).astype(np.int64)
        for corner in itertools.product((0, 1), repeat=3):
            shares = (1 - np.abs(index - below - corner)).prod(axis=1)
            rows = np.ravel_multi_index(tuple((below + corner).T), tuple(self.shape), mode="clip")
            np.add.at(total, rows, (shares * values).astype(np.float32))
        return total.reshape(self.shape)


def poisson_surface(points: Neighbourhoods, normals: np.ndarray) -> Mesh:
    """For points in the cube. Where the inside is unbounded, as under terrain, it ends at a box around them."""
    xyz, spacing = points.xyz, points.spacing
    grid = _grid_around(points)
    octaves = np.log2(_CELL * spacing / grid.cell.max()).round().clip(0, _OCTAVES - 1).astype(int)
    fluxes = normals * _areas(points, normals)[:, None]
    spectrum = np.zeros(grid.shape, np.float32)
    for octave in np.unique(octaves):  # Sparse points are blurred further, or each would stand out as a bump.
        part = _solve(grid.coarser(2**octave), xyz[octaves == octave], fluxes[octaves == octave])
        spectrum[tuple(map(slice, part.shape))] += part
    values = scipy.fft.idctn(spectrum, norm="forward", overwrite_x=True)
    values -= _levels(grid, values, xyz)
    # A rim of outside, half a cell beyond the walls.
    vertices, faces = marching_cubes(functional.pad(torch.from_numpy(values), (1,) * 6, value=1.0))
    return Mesh(grid.low + (vertices.double().numpy() - 0.5) * grid.cell, faces)


def clearance(points: Neighbourhoods, xyz: np.ndarray) -> np.ndarray:
    """(N,) how far places lie within the box around the points, past the cell in which a surface may be its wall."""
    grid = _grid_around(points)
    return np.minimum(xyz - grid.low, grid.low + grid.size - xyz).min(axis=1) - grid.cell.max()


def _grid_around(points: Neighbourhoods) -> _Grid:
    dense, sparse = np.quantile(points.spacing, [0.25, 0.95])
    margin, unit = max(_MARGIN, 4 * sparse), 2 ** (_OCTAVES - 1)
    low = np.maximum(points.xyz.min(axis=0) - margin, -_WALL)
    high = np.minimum(points.xyz.max(axis=0) + margin, _WALL)
    cell = max(min(_CELL * dense, _LARGEST_CELL), float(np.prod(high - low) / _MOST_CELLS) ** (1 / 3))
    shape = [unit * scipy.fft.next_fast_len(int(np.ceil(side / cell / unit)), real=True) for side in high - low]
    return _Grid(low, high - low, np.array(shape))


def _areas(points: Neighbourhoods, normals: np.ndarray) -> np.ndarray:
    """(N,) the area that each point stands for, such that their blurred sum covers the surface evenly."""
    variances = (0.9 * points.spacing) ** 2
    kernel = np.exp(-(points.distances**2) / (2 * variances[:, None]))
    kernel *= np.einsum("nx,nkx->nk", normals, normals[points.rows]) > -0.5
    areas = points.spacing**2
    for _ in range(4):
        areas = areas * 2 * np.pi * variances / (areas + (kernel * areas[points.rows]).sum(axis=1))
    return np.minimum(areas, 3 * points.spacing**2)


def _solve(grid: _Grid, xyz: np.ndarray, fluxes: np.ndarray) -> np.ndarray:
    """The cosine transform of the function whose gradient is nearest to the blurred normals. It rises by 1 outwards."""
    steps = np.diag(grid.cell / 2)
    places = np.concatenate([xyz + sign * step for sign in (-1, 1) for step in steps])
    charges = (fluxes / grid.cell / grid.cell.prod()).T.ravel()
    spectrum = scipy.fft.dctn(grid.splat(places, np.r_[charges, -charges]), norm="forward", overwrite_x=True)
    angles = np.ix_(*(np.pi * np.arange(count, dtype=np.float32) / int(count) for count in grid.shape))
    x, y, z = ((2 * np.cos(angle) - 2) / float(cell) ** 2 for angle, cell in zip(angles, grid.cell, strict=True))
    laplacian = x + y + z
    laplacian[0, 0, 0] = np.inf
    spectrum /= laplacian
    for angle in angles:
        spectrum *= np.exp(-((_BLUR * angle) ** 2) / 2)
    return spectrum


def _levels(grid: _Grid, values: np.ndarray, xyz: np.ndarray) -> np.ndarray:
    """The grid of the values at nearby points. One level for all would miss thin parts, and drift off open scans."""
    coarse = grid.coarser(_LEVEL_CELLS)
    found = ndimage.map_coordinates(values, grid.index(xyz).T, order=1, mode="nearest")
    sums, counts = coarse.splat(xyz, found), coarse.splat(xyz, np.ones(len(xyz)))
    levels, trust = np.full_like(sums, found.mean()), 0.02 * np.median(counts[counts > 0])
    for width in (6.0, 2.0, 0.6):
        near_sums, near_counts = (width * ndimage.gaussian_filter(each, width) for each in (sums, counts))
        levels = (near_sums + trust * levels) / (near_counts + trust)
    return functional.interpolate(torch.from_numpy(levels)[None, None], values.shape, mode="trilinear")[0, 0].numpy()
