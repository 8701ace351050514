"""What a few pixels of a depth image say: where its surface is, and how far its depths can be believed."""

import functools
import math

import numpy as np

from voxloom.errors import InputError
from voxloom.geometry.frame import Frame

FARTHEST = 200.0
"""Metres. Greater depths are far likelier to be in another unit."""
_ALWAYS_BELIEVED = 10.0
"""Metres: the reach of the best depth cameras."""
_FEW_ACROSS, _MORE_ACROSS = 16, 48
"""Samples along the longer side: for what every frame needs, and for quantiles."""
_DEPTH_TOLERANCE, _BASELINE_TOLERANCE = 0.03, 0.1
"""How far two depths that agree may differ: shares of the depth, and of the way over which the poses have drifted."""


class DepthSamples:
    """A frame's measured pixels on a lattice, with about `across` along the longer side. Lengths are in metres.

    Fusion makes and compares one for every frame, and their cost is the number of NumPy calls.
    """

    def __init__(self, frame: Frame, across: int = _FEW_ACROSS) -> None:
        self.frame, self._image = frame, depth_image(frame)
        intrinsics, pose = frame.depth_camera.intrinsics.numpy(), frame.depth_camera.world_from_camera.numpy()
        stride = max(1, max(self._image.shape) // across)
        lattice = self._image[::stride, ::stride].ravel()
        measured = lattice.nonzero()[0]
        self.depths = lattice.take(measured).astype(float)
        """(N,)."""
        self._pixel_from_world, self._position = intrinsics @ pose[:3, :3].T, pose[:3, 3:]
        scaled_pixels = _lattice(self._image.shape, stride).take(measured, axis=1) * self.depths
        self.points = np.linalg.inv(self._pixel_from_world) @ scaled_pixels + self._position
        """(3, N) in the world."""
        self._pixel_angle = 1 / intrinsics.item(0)
        self.unit_area = stride**2 * self._pixel_angle / intrinsics.item(4)
        """What a sample covers at a depth of one metre."""

    def compare(self, other: "DepthSamples", which: np.ndarray | slice = slice(None)) -> tuple[int, int, int]:
        """How many of another's samples fall on measured pixels, on the surface there, and in its free space."""
        scaled = self._pixel_from_world @ (other.points[:, which] - self._position)
        z, (height, width) = scaled[2], self._image.shape
        columns, rows = scaled[:2] / np.maximum(z, 1e-6) + 0.5
        in_view = ((np.minimum(np.minimum(columns, rows), z) > 0) & (columns < width) & (rows < height)).nonzero()[0]
        measured = self._image[rows.take(in_view).astype(int), columns.take(in_view).astype(int)]
        drift = _BASELINE_TOLERANCE * math.dist(self._position.flat, other._position.flat)
        # In tolerances: positive in front of the measured surface.
        offsets = (measured - z.take(in_view)) / ((_DEPTH_TOLERANCE + self._pixel_angle) * measured + (drift + 1e-9))
        offsets = offsets[measured > 0]
        return len(offsets), int(np.count_nonzero(np.abs(offsets) < 1)), int(np.count_nonzero(offsets >= 1))


@functools.lru_cache(maxsize=8)
def _lattice(shape: tuple[int, int], stride: int) -> np.ndarray:
    """(3, N) homogeneous pixels, row by row."""
    rows, columns = np.mgrid[: shape[0] : stride, : shape[1] : stride].reshape(2, -1)
    return np.array([columns, rows, np.ones_like(rows)], float)


def depth_image(frame: Frame) -> np.ndarray:
    """(H, W) metres along the depth camera's z axis; zero where unmeasured."""
    if frame.depth is None:
        raise InputError(f"{frame.name} has no depth to fuse. For colour alone, use reconstruct.stereo_mesh.")
    return frame.depth.numpy()


def depth_limit(frame: Frame, previous: Frame | None = None) -> float:
    """How many metres of a frame are believed: past the bulk of its depths, and short of a renderer's far plane.

    Its farthest tenth may be stray returns, so that is believed only if the `previous` frame measured it too.
    """
    image = depth_image(frame)
    stride = _MORE_ACROSS // _FEW_ACROSS * max(1, max(image.shape) // _MORE_ACROSS)  # Some of the samples below.
    if 1.5 * image[::stride, ::stride].max() < _ALWAYS_BELIEVED:
        return _ALWAYS_BELIEVED
    samples, ceiling = DepthSamples(frame, _MORE_ACROSS), FARTHEST
    depths, largest = samples.depths, samples.depths.max()
    rest = depths[depths < largest]
    # A far plane is one depth that many pixels share, well beyond all the rest.
    if 0 < len(rest) < 0.99 * len(depths) and largest > 2 * np.quantile(rest, 0.99):
        depths, ceiling = rest, min(FARTHEST, 0.99 * largest)
    bulk, tail = np.minimum(np.maximum(1.5 * np.quantile(depths, (0.9, 0.99)), _ALWAYS_BELIEVED), ceiling).tolist()
    doubtful = (samples.depths > bulk) & (samples.depths <= tail)
    if previous is None or not doubtful.any():
        return bulk
    _, confirmed, _ = DepthSamples(previous).compare(samples, doubtful)
    return tail if confirmed > doubtful.sum() / 4 else bulk
