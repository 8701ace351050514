"""Which blocks a depth image touches.

Tiles of pixels are cut into runs of similar depth, and each run's piece of frustum is boxed. That is conservative: no
voxel within the truncation of any pixel is missed, however thin the object or coarse the image.
"""

import numpy as np

from voxloom.ops.runtime.threads import kernel, parallel_for
from voxloom.ops.tsdf.storage import View

REACH = 2**20 - 1
"""Block coordinates stay below this in magnitude."""
_LARGEST_TILE = 8
_FAR = np.float32(1e30)


class BlockTable:
    """A hash table that numbers blocks in the order of their first touch."""

    def __init__(self) -> None:
        self.count = 0
        self.coords = np.empty((1024, 3), np.int64)
        self._slots = np.full(4 * len(self.coords), -1, np.int32)

    def touch(self, boxes: np.ndarray, most: int) -> np.ndarray | None:
        """The numbers of the blocks in some boxes, which are added if new; or None if that would exceed `most`."""
        while True:
            touched = np.zeros(len(self.coords), bool)
            self.count, done = _insert(boxes, self._slots, self.coords, self.count, touched)
            if self.count > most:
                return None
            if done:
                return np.flatnonzero(touched)
            self.coords = np.concatenate([self.coords, self.coords])
            self._slots = np.full(4 * len(self.coords), -1, np.int32)
            known = np.tile(self.coords[: self.count], 2).astype(np.int32)
            _insert(known, self._slots, self.coords, 0, np.zeros(len(self.coords), bool))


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
    return _joined(boxes, counts)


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
            while low <= last:
                high, following, reach = last, _FAR, low + truncation + truncation
                if last > reach:
                    high = low
                    for y in range(top, bottom):
                        for x in range(left, right):
                            z = depth[y, x]
                            high = max(high, z if z <= min(reach, max_depth) else low)
                            following = min(following, z if z > reach else _FAR)
                near, far, repeats = max(np.float64(low - truncation), 0.0), np.float64(high + truncation), count > 0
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
def _joined(boxes: np.ndarray, counts: np.ndarray) -> np.ndarray:
    out, row = np.empty((counts.sum(), 6), np.int32), 0
    for band in range(len(counts)):
        for box in range(counts[band]):
            for column in range(6):
                out[row, column] = boxes[band, box, column]
            row += 1
    return out


@kernel
def _insert(
    boxes: np.ndarray, slots: np.ndarray, coords: np.ndarray, count: int, touched: np.ndarray
) -> tuple[int, bool]:
    mask = len(slots) - 1
    for box in range(len(boxes)):
        for x in range(boxes[box, 0], boxes[box, 3] + 1):
            for y in range(boxes[box, 1], boxes[box, 4] + 1):
                for z in range(boxes[box, 2], boxes[box, 5] + 1):
                    slot = ((x << 42) + (y << 21) + z) * -7046029254386353131 >> 34 & mask
                    while slots[slot] >= 0:
                        block = slots[slot]
                        if (coords[block, 0] == x) & (coords[block, 1] == y) & (coords[block, 2] == z):
                            break
                        slot = (slot + 1) & mask
                    if slots[slot] < 0:
                        if count == len(coords):
                            return count, False
                        slots[slot], coords[count, 0], coords[count, 1], coords[count, 2] = count, x, y, z
                        count += 1
                    touched[slots[slot]] = True
    return count, True
