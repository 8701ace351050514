"""What a few pixels of a depth image say: where its surface is, and how far its depths can be believed."""

import math

import numpy as np

from voxloom.errors import InputError
from voxloom.geometry.frame import Frame

FARTHEST = 200.0
"""Metres. Greater depths are far likelier to be in another unit."""
_ALWAYS_BELIEVED = 10.0
"""Metres: the reach of the best depth cameras."""
_LIMIT_SAMPLES_ACROSS = 40
_DEPTH_TOLERANCE, _BASELINE_TOLERANCE = 0.03, 0.1
"""How far two depths that agree may differ: shares of the depth, and of the way over which the poses have drifted."""


class DepthSamples:
    """A frame's measured pixels on a lattice, with about `across` along the longer side. Lengths are in metres."""

    def __init__(self, frame: Frame, across: int) -> None:
        self.frame, self._image = frame, depth_image(frame)
        intrinsics, pose = frame.depth_camera.intrinsics.numpy(), frame.depth_camera.world_from_camera.numpy()
        stride = max(1, max(self._image.shape) // across)
        lattice = self._image[::stride, ::stride].astype(float)
        rows, columns = lattice.nonzero()
        self.depths = z = lattice[rows, columns]
        """(N,)."""
        world_from_pixel, self._position = pose[:3, :3] @ np.linalg.inv(intrinsics), pose[:3, 3]
        self.points = np.array([columns * stride * z, rows * stride * z, z]).T @ world_from_pixel.T + self._position
        """(N, 3) in the world."""
        self.unit_area = stride**2 / (intrinsics[0, 0] * intrinsics[1, 1])
        """What a sample covers at a depth of one metre."""
        self._pixel_from_world, self._pixel_angle = np.linalg.inv(world_from_pixel), 1 / intrinsics[0, 0]

    def compare(self, other: "DepthSamples", which: np.ndarray | slice = slice(None)) -> np.ndarray:
        """How many of another's samples lie on this depth, and how many in its free space. The rest may be hidden."""
        x, y, z = self._pixel_from_world @ (other.points[which] - self._position).T
        height, width = self._image.shape
        in_view = (x > -0.5 * z) & (x < (width - 0.51) * z) & (y > -0.5 * z) & (y < (height - 0.51) * z)
        x, y, z = x[in_view], y[in_view], z[in_view]
        measured = self._image[(y / z + 0.5).astype(int), (x / z + 0.5).astype(int)]
        drift = _BASELINE_TOLERANCE * math.dist(self._position, other._position)
        margin = (_DEPTH_TOLERANCE + self._pixel_angle) * measured + drift
        ahead = np.where(measured > 0, measured - z, -np.inf)
        return np.array([np.count_nonzero(np.abs(ahead) < margin), np.count_nonzero(ahead >= margin)])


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
    stride = max(1, max(image.shape) // _LIMIT_SAMPLES_ACROSS)
    if 1.5 * (largest := float(image[::stride, ::stride].max())) < _ALWAYS_BELIEVED:
        return _ALWAYS_BELIEVED
    samples, ceiling = DepthSamples(frame, _LIMIT_SAMPLES_ACROSS), FARTHEST
    depths, rest = samples.depths, samples.depths[samples.depths < largest]
    # A far plane is one depth that many pixels share, well beyond all the rest.
    if 0 < len(rest) < 0.99 * len(depths) and largest > 2 * np.quantile(rest, 0.99):
        depths, ceiling = rest, min(FARTHEST, 0.99 * largest)
    bulk, tail = np.minimum(np.maximum(1.5 * np.quantile(depths, (0.9, 0.99)), _ALWAYS_BELIEVED), ceiling).tolist()
    doubtful = (samples.depths > bulk) & (samples.depths <= tail)
    if previous is None or not doubtful.any():
        return bulk
    confirmed, _ = DepthSamples(previous, 1).compare(samples, doubtful)
    return tail if confirmed > doubtful.sum() / 4 else bulk
