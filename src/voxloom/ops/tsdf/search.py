"""Which blocks a depth image touches.

Tiles of pixels are cut into runs of similar depth, and each run's piece of frustum is boxed. That is conservative: no
voxel within the truncation of any pixel is missed, however thin the object or coarse the image.
"""

import numpy as np

from voxloom.ops.runtime import kernel, parallel_for
from voxloom.ops.spatial import VoxelTable
from voxloom.ops.tsdf.storage import View

REACH = 2**20 - 1
"""Block coordinates stay below this in magnitude."""
_LARGEST_TILE = 8
_FAR = np.float32(1e30)


class BlockTable:
    """Numbers blocks in the order of their first touch."""

    def __init__(self) -> None:
        self._table = VoxelTable(1.0)
        self.count = 0
        self.coords = np.empty((0, 3), np.int64)
        """(at least `count`, 3) the coordinates of each block. The rows beyond `count` are spare."""

    def touch(self, boxes: np.ndarray, most: int) -> np.ndarray | None:
        """The numbers of the blocks in some boxes, which are added if new; or None if that would exceed `most`."""
        touched = self._table.rows_in_boxes(boxes, most)
        known, self.count = self.count, len(self._table)
        if self.count > len(self.coords):
            self.coords = np.resize(self.coords, (2 * self.count, 3))
        self.coords[known : self.count] = self._table.cells(known)
        return touched


def touched_boxes(view: View) -> np.ndarray:
    """(N, 6) int32 first and last blocks of boxes that cover the band around a view's surface."""
    rays = np.linalg.inv(view.depth_projection[:, :3])
    eye = -rays @ view.depth_projection[:, 3]
    focal = 1 / (np.linalg.norm(rays[:, :2], axis=0).max() * np.linalg.norm(view.depth_projection[2, :3]))
    tile = int(np.clip(focal / 50, 1, _LARGEST_TILE))
    bands, across = (-(-side // tile) for side in view.depth.shape)
    boxes, counts = np.empty((bands, across * tile * tile, 6), np.int32), np.empty(bands, np.int64)
    limits = np.float32(view.truncation), np.float32(min(view.max_depth, float(_FAR) / 2))
    parallel_for(_box_bands, bands, view.depth, tile, rays, eye, *limits, boxes, counts, grain=16)
    return _concatenate_bands(boxes, counts)


@kernel
def _box_bands(
    start: int,
    stop: int,
    depth: np.ndarray,
    tile: int,
    rays: np.ndarray,
    eye: np.ndarray,
    truncation: np.float32,
    max_depth: np.float32,
    boxes: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Box the frustum of each run of depths, in each tile of some bands of pixel rows.

    `rays` and `eye` turn (column, row, 1) * depth into voxel indices. A box inside the one before it is dropped.
    """
    height, width = depth.shape
    lows, highs = np.empty(width, np.float32), np.empty(width, np.float32)
    for band in range(start, stop):
        top, bottom, count = band * tile, min(band * tile + tile, height), 0
        lows[:], highs[:] = _FAR, 0
        for y in range(top, bottom):
            for x in range(width):
                z = depth[y, x]
                valid = (z > 0) & (z <= max_depth)
                lows[x] = z if valid & (z < lows[x]) else lows[x]
                highs[x] = z if valid & (z > highs[x]) else highs[x]
        for left in range(0, width, tile):
            right, low, last = min(left + tile, width), _FAR, np.float32(0)
            for x in range(left, right):
                low, last = min(low, lows[x]), max(last, highs[x])
            while low <= last:  # One run: the depths from `low` to `high`, with `following` the next beyond them.
                high, following, reach = last, _FAR, low + truncation + truncation
                if last > reach:
                    high = low
                    for y in range(top, bottom):
                        for x in range(left, right):
                            z = depth[y, x]
                            high = max(high, z if z <= min(reach, max_depth) else low)
                            following = min(following, z if z > reach else _FAR)
                near, far = max(np.float64(low - truncation), 0.0), np.float64(high + truncation)
                repeats = count > 0
                for axis in range(3):
                    centre = (rays[axis, 0] * (left + right - 1) + rays[axis, 1] * (top + bottom - 1)) / 2
                    spread = (abs(rays[axis, 0]) * (right - left) + abs(rays[axis, 1]) * (bottom - top)) / 2
                    least, most = centre + rays[axis, 2] - spread, centre + rays[axis, 2] + spread
                    first = np.int64(np.ceil(eye[axis] + min(near * least, far * least))) >> 3
                    final = np.int64(np.floor(eye[axis] + max(near * most, far * most))) >> 3
                    boxes[band, count, axis], boxes[band, count, axis + 3] = max(first, -REACH), min(final, REACH)
                    repeats &= (first >= boxes[band, count - 1, axis]) & (final <= boxes[band, count - 1, axis + 3])
                count += not repeats
                low = following
        counts[band] = count


@kernel
def _concatenate_bands(boxes: np.ndarray, counts: np.ndarray) -> np.ndarray:
    out, row = np.empty((counts.sum(), 6), np.int32), 0
    for band in range(len(counts)):
        for box in range(counts[band]):
            for column in range(6):
                out[row, column] = boxes[band, box, column]
            row += 1
    return out
