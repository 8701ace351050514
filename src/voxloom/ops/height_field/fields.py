"""Rasters, and the height fields on them. Points are (N, 2) or (N, 3), and only their x and y count."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from voxloom.ops.height_field import cpu

_STIFFNESS = 0.02
"""Holds a plane level, in cells squared, where its points lie along a line."""
_PRIOR = 1e-4
"""The weight that draws the field to zero where there are no points."""


def bounds_of(xy: np.ndarray) -> np.ndarray:
    """(2, 2) the lowest and the highest x and y."""
    return cpu.bounds(_doubles(xy))


def _doubles(values: np.ndarray) -> np.ndarray:
    """The one layout that the kernels are compiled for."""
    return np.require(values, np.float64, ["C", "W"])


@dataclass(frozen=True)
class Raster:
    """Square cells over a rectangle, with a border of one cell."""

    origin: np.ndarray
    """(2,) the corner of cell (0, 0)."""
    cell: float
    shape: tuple[int, int]

    @staticmethod
    def over(bounds: np.ndarray, cell: float) -> "Raster":
        """For (2, 2) lowest and highest x and y. Its lines lie on multiples of `cell`, whatever the bounds."""
        first, last = np.floor(bounds / cell).astype(np.int64)
        columns, rows = (last - first + 3).tolist()
        return Raster((first - 1) * float(cell), float(cell), (columns, rows))

    def cells(self, xy: np.ndarray) -> np.ndarray:
        """(N,) the flat index of the cell of each of (N, 2) points."""
        return cpu.cells(_doubles(xy), self.origin, self.cell, self.shape[1])

    def lowest(self, xy: np.ndarray, heights: np.ndarray) -> np.ndarray:
        """The row of the lowest point in each cell that has any."""
        chosen = cpu.lowest(self.cells(xy), _doubles(heights), self.shape[0] * self.shape[1])
        return chosen[chosen >= 0]

    def image(self, xy: np.ndarray, values: np.ndarray, empty: float) -> np.ndarray:
        """The values of points that are each alone in their cell."""
        image = np.full(self.shape, empty, np.float32)
        image.ravel()[self.cells(xy)] = values
        return image

    def floor(self, xy: np.ndarray, heights: np.ndarray) -> np.ndarray:
        """The lowest height in each cell, or infinity."""
        rows = self.lowest(xy, heights)
        return self.image(xy[rows], heights[rows], np.inf)

    def heights_above(
        self, xy: np.ndarray, z: np.ndarray, smooth: Sequence[np.ndarray], stepped: Sequence[np.ndarray]
    ) -> np.ndarray:
        """(N, S + T) float32 above S images that are bilinear between cells, and T that are level in each."""
        assert all(image.shape == self.shape for image in (*smooth, *stepped)) and len(z) == len(xy)
        layers = (_doubles(np.stack(images, axis=2)) for images in (smooth, stepped))
        return cpu.heights_above(*layers, _doubles(xy), _doubles(z), self.origin, self.cell)


@dataclass(frozen=True)
class HeightField:
    raster: Raster
    heights: np.ndarray
    """At the cells' centres."""

    def __call__(self, xy: np.ndarray) -> np.ndarray:
        """(N,) bilinear heights at (N, 2) points."""
        return cpu.sample(_doubles(self.heights), _doubles(xy), self.raster.origin, self.raster.cell)

    def added_to(self, coarse: "HeightField") -> "HeightField":
        """The sum of two fields, on this one's raster."""
        centres = (np.indices(self.raster.shape).reshape(2, -1).T + 0.5) * self.raster.cell + self.raster.origin
        return HeightField(self.raster, self.heights + coarse(centres).reshape(self.raster.shape))


def fit_planes(
    raster: Raster, xy: np.ndarray, heights: np.ndarray, reach: float, weights: np.ndarray | None = None
) -> HeightField:
    """Moving least squares: at each cell, the plane through (N, 2) points under a Gaussian of `reach` cells.

    Unlike a blur it follows a slope exactly, to the very edge of the points.
    """
    cells, count = raster.cells(xy), raster.shape[0] * raster.shape[1]
    weights = np.ones(len(xy)) if weights is None else weights
    x, y = (xy - raster.origin).T / raster.cell - 0.5

    def blurred(values: np.ndarray) -> np.ndarray:
        sums = np.bincount(cells, values, count).reshape(raster.shape)
        return scipy.ndimage.gaussian_filter(sums, reach, mode="constant", truncate=3.0)

    total = np.maximum(blurred(weights), 1e-12)
    mean_x, mean_y, mean_z = (blurred(weights * each) / total for each in (x, y, heights))
    xx = blurred(weights * x * x) / total - mean_x**2 + _STIFFNESS
    yy = blurred(weights * y * y) / total - mean_y**2 + _STIFFNESS
    xy_ = blurred(weights * x * y) / total - mean_x * mean_y
    xz = blurred(weights * x * heights) / total - mean_x * mean_z
    yz = blurred(weights * y * heights) / total - mean_y * mean_z
    determinant = np.maximum(xx * yy - xy_**2, _STIFFNESS**2)
    slope_x, slope_y = (xz * yy - yz * xy_) / determinant, (yz * xx - xz * xy_) / determinant
    column, row = np.indices(raster.shape, sparse=True)
    planes = mean_z + slope_x * (column - mean_x) + slope_y * (row - mean_y)
    return HeightField(raster, planes * total / (total + _PRIOR / reach**2))


def interpolate(bounds: np.ndarray, xy: np.ndarray, heights: np.ndarray, cell: float) -> HeightField:
    """A field through (N, 2) points that bridges gaps of any size: each scale fits what the coarser ones left."""
    size = cell
    while size < np.ptp(bounds, axis=0).max() / 4:
        size *= 3
    field = HeightField(Raster.over(bounds, size), np.full((1, 1), np.median(heights)))
    while size >= cell * 0.99:
        raster = Raster.over(bounds, size)
        residuals = heights - field(xy)
        detail = fit_planes(raster, xy, residuals, 0.8)
        # Far from its points a plane runs wild, so it counts only where they are near.
        near = np.bincount(raster.cells(xy), minlength=raster.shape[0] * raster.shape[1]).reshape(raster.shape)
        support = scipy.ndimage.gaussian_filter(np.minimum(near, 1.0), 0.8, mode="constant")
        field = HeightField(raster, detail.heights * support / (support + 0.01)).added_to(field)
        size /= 3
    return field
