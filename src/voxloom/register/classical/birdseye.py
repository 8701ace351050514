"""Candidate poses for scenes that stand on a ground: correlate their bird's-eye images at every heading, by FFT."""

import math
from collections.abc import Iterator

import numpy as np
from scipy import fft, ndimage

from voxloom.geometry.poses import pose_of, upright
from voxloom.register.classical.surface import Surface, thinned

_CELL = 1.7
"""In voxels."""
_HEADINGS = 120
_LARGEST_SIDE = 1024
_CELLS_AT_ONCE = 2**17
_PEAKS = 1500


def up_directions(surface: Surface, count: int = 3) -> list[np.ndarray]:
    """Directions that many normals share, the likeliest to be up first. Each points to where the other points are."""
    sample = surface.select(np.arange(0, len(surface), len(surface) // 1500 + 1))
    normals, weights = sample.normals, sample.flatness**2
    tried = np.r_[[[0.0, 0.0, 1.0]], thinned(normals, 100)]
    alike = np.abs(tried @ normals.T) > math.cos(math.radians(10))
    found: list[np.ndarray] = []
    for _ in range(count):
        votes = alike @ weights
        votes[0] *= 2.5  # Most files have z up, even where a wall is the larger plane.
        if found and votes.max() <= 0:
            break
        up = tried[votes.argmax()]
        for degrees in (12, 6):
            inliers = weights * (np.abs(normals @ up) > math.cos(math.radians(degrees)))
            up = np.linalg.eigh((normals.T * inliers) @ normals + 1e-9 * np.outer(up, up))[1][:, 2]
        level, heights = np.abs(normals @ up) > 0.9, sample.xyz @ up
        above = np.median(heights[~level]) - np.median(heights[level]) if 0 < level.sum() < len(level) else 1.0
        found.append(up if above >= 0 else -up)
        weights = weights * (np.abs(normals @ up) < 0.8)
    return found


class BirdsEyeImage:
    """A surface seen from above: what stands up counts for a match, and open ground beside it counts against."""

    def __init__(self, surface: Surface, up: np.ndarray) -> None:
        self.cell = _CELL * surface.voxel
        axes = upright(up)
        self.image_from_cloud = pose_of(axes, -np.median(thinned(surface.xyz, 500) @ axes.T, axis=0))
        xyz = (surface.xyz @ axes.T + self.image_from_cloud[:3, 3]) / self.cell
        inside = np.maximum(np.abs(xyz[:, 0]), np.abs(xyz[:, 1])) < _LARGEST_SIDE
        xyz, steep = xyz[inside], np.abs(surface.normals[inside] @ up) < 0.75
        self.corner = np.rint(xyz[:, :2].min(axis=0, initial=0)).astype(int) - 1
        cells = np.rint(xyz[:, :2]).astype(int) - self.corner
        shape = tuple(cells.max(axis=0, initial=0) + 2)
        flat = cells[:, 0] * shape[1] + cells[:, 1]

        self.floor = np.full(shape, np.nan)
        np.fmin.at(self.floor.reshape(-1), flat, xyz[:, 2])
        steep_counts = np.bincount(flat, steep, self.floor.size).reshape(shape)
        standing = np.minimum(steep_counts, 3).astype(np.float32) / 3
        known = np.where(np.isnan(self.floor), np.float32(0.15), np.float32(1))
        usual = ndimage.uniform_filter(standing, 5) / ndimage.uniform_filter(known, 5)
        self.image = (standing - usual) * known
        telling = np.abs(self.image) > 0.02
        self.values, self.heights = self.image[telling], self.floor[telling]
        self.xy = (np.argwhere(telling) + self.corner).astype(np.float32)
        self.radius = float(np.quantile(np.hypot(xyz[:, 0], xyz[:, 1]), 0.9)) if len(xyz) else 0.0

    def at(self, image: np.ndarray, xy: np.ndarray) -> np.ndarray:
        """An image's values at (..., 2) places. Places outside get those of its empty border."""
        cells = np.rint(xy).astype(int) - self.corner
        return image[cells[..., 0].clip(0, image.shape[0] - 1), cells[..., 1].clip(0, image.shape[1] - 1)]


def correlated_poses(source: BirdsEyeImage, target: BirdsEyeImage) -> Iterator[np.ndarray]:
    """Distinct (4, 4) `target_from_source` candidates, the best correlated first."""
    if not len(source.xy) or not len(target.xy):
        return
    side = min(_LARGEST_SIDE, 16 * fft.next_fast_len(max(3, math.ceil(max(source.radius, target.radius) / 10)), True))
    headings, shifts = _peaks(source, target, side)
    alive = np.ones(len(headings), bool)
    while alive.any():
        best = alive.argmax()
        yield _pose(source, target, math.tau * headings[best] / _HEADINGS, shifts[best], side)
        turn = np.abs((headings - headings[best] + _HEADINGS // 2) % _HEADINGS - _HEADINGS // 2)
        apart = np.abs((shifts - shifts[best] + side // 2) % side - side // 2).max(axis=1)
        alive &= (turn > 2) | (apart > 2 + turn)


def _spectra(view: BirdsEyeImage, angles: np.ndarray, side: int) -> np.ndarray:
    """The transforms of an image at some headings, wrapped around a square."""
    cos, sin = np.cos(angles, dtype=np.float32)[:, None], np.sin(angles, dtype=np.float32)[:, None]
    x, y = np.ascontiguousarray(view.xy.T)
    rows, columns = (np.rint(each).astype(np.int32) for each in (cos * x - sin * y, sin * x + cos * y))
    cells = (rows - rows // side * side) * side + columns - columns // side * side
    cells += side * side * np.arange(len(angles), dtype=np.int32)[:, None]
    images = np.zeros(len(angles) * side * side, np.float32)
    np.add.at(images, cells.ravel(), np.tile(view.values, len(angles)))
    return fft.rfft2(images.reshape(-1, side, side))


def _peaks(source: BirdsEyeImage, target: BirdsEyeImage, side: int) -> tuple[np.ndarray, np.ndarray]:
    """The (K,) headings and (K, 2) shifts of the highest circular correlations, in falling order."""
    squared = np.fft.fftfreq(side)[:, None] ** 2 + np.fft.rfftfreq(side) ** 2
    fixed = _spectra(target, np.zeros(1), side) * np.exp(-5 * squared, dtype=np.float32)
    scores, columns = np.empty((_HEADINGS, side), np.float32), np.empty((_HEADINGS, side), np.int64)
    half, block = _HEADINGS // 2, max(1, _CELLS_AT_ONCE // side**2)
    for start in range(0, half, block):
        headings = np.arange(start, min(start + block, half))
        spectra = _spectra(source, headings * (math.tau / _HEADINGS), side)
        # Half a turn conjugates a real image's transform.
        for turned, moving in ((headings, spectra.conj()), (headings + half, spectra)):
            correlation = fft.irfft2(fixed * moving, (side, side), overwrite_x=True)
            columns[turned] = best = correlation.argmax(axis=2)
            scores[turned] = np.take_along_axis(correlation, best[..., None], axis=2)[..., 0]
    order = np.argsort(-scores, axis=None)[:_PEAKS]
    return order // side, np.c_[order % side, columns.ravel()[order]]


def _pose(source: BirdsEyeImage, target: BirdsEyeImage, angle: float, shift: np.ndarray, side: int) -> np.ndarray:
    """A peak as a pose: unwrap its shift, and set the height by the floors that both images have."""
    turn = np.array([[math.cos(angle), -math.sin(angle), 0], [math.sin(angle), math.cos(angle), 0], [0, 0, 1]])
    turned = source.xy @ turn[:2, :2].T
    shifts = shift - side * np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    shift = shifts[(target.at(target.image, turned + shifts[:, None]) @ source.values).argmax()]
    rises = target.at(target.floor, turned + shift) - source.heights
    rises = rises[np.isfinite(rises)]
    pose = pose_of(turn, target.cell * np.r_[shift, np.median(rises) if len(rises) else 0.0])
    return np.linalg.inv(target.image_from_cloud) @ pose @ source.image_from_cloud
