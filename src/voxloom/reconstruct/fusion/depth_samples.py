"""What a few pixels of a depth image say: where its surface is, and how far its depths can be believed."""

import numpy as np

from voxloom.errors import InputError
from voxloom.geometry.frame import Frame

FARTHEST = 200.0
"""Metres. Greater depths are far likelier to be in another unit."""
_ALWAYS_BELIEVED = 10.0
"""Metres: the reach of the best depth cameras."""
_TOLERANCE = 0.03
"""How far two depths that agree may differ, as a share."""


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
        self._pixel_from_world, self._tolerance = np.linalg.inv(world_from_pixel), _TOLERANCE + 1 / intrinsics[0, 0]

    def compare(self, points: np.ndarray) -> np.ndarray:
        """How many (N, 3) world points lie on this depth, and how many in its free space. Others may be hidden."""
        x, y, z = self._pixel_from_world @ (points - self._position).T
        height, width = self._image.shape
        in_view = (x > -0.5 * z) & (x < (width - 0.51) * z) & (y > -0.5 * z) & (y < (height - 0.51) * z)
        x, y, z = x[in_view], y[in_view], z[in_view]
        measured = self._image[(y / z + 0.5).astype(int), (x / z + 0.5).astype(int)]
        ahead, margin = measured - z, self._tolerance * measured
        return np.array([np.count_nonzero(np.abs(ahead) < margin), np.count_nonzero(ahead >= margin)])


def depth_image(frame: Frame) -> np.ndarray:
    """(H, W) metres along the depth camera's z axis; zero where unmeasured."""
    if frame.depth is None:
        raise InputError(f"{frame.name} has no depth to fuse. For colour alone, use reconstruct.stereo_mesh.")
    return frame.depth.numpy()


def depth_limit(frame: Frame) -> float:
    """How many metres of a frame are believed: past all but its stray depths, and short of a renderer's far plane."""
    image = depth_image(frame)
    stride = max(1, max(image.shape) // 40)
    lattice = image[::stride, ::stride]
    largest = float(lattice.max())
    if 1.5 * largest < _ALWAYS_BELIEVED:
        return _ALWAYS_BELIEVED
    # A far plane is one depth that many pixels share, well beyond all the rest.
    rest = lattice[(lattice > 0) & (lattice < largest)]
    far = float(np.quantile(rest, 0.99)) if len(rest) else largest
    if largest > 2 * far and np.count_nonzero(lattice == largest) > 0.01 * lattice.size:
        return min(FARTHEST, max(min(_ALWAYS_BELIEVED, 0.99 * largest), 1.5 * far))
    return float(np.clip(1.5 * np.quantile(lattice[lattice > 0], 0.99), _ALWAYS_BELIEVED, FARTHEST))
