"""The voxel hash table: open addressing, from packed cell coordinates to rows.

It runs on one thread, since rows are numbered in the order that voxels first appear.
"""

import numpy as np

from voxloom.ops.runtime import kernel

REACH = 2**20
"""Cell coordinates stay below this in magnitude, so that three fit in a key."""
_KEY_SHIFTS = np.array([42, 21, 0])
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)
"""The multiplier of Fibonacci hashing."""


class VoxelTable:
    """Numbers the voxels of a grid as points first fall in them.

    Args:
        size: A voxel's edge, in the unit of the points. Voxel c covers `[c * size, (c + 1) * size)`.
        room: How many voxels fit before the table first grows.
    """

    def __init__(self, size: float, room: int = 1024) -> None:
        self.size = size
        self._count = 0
        self._allocate(np.empty(0, np.int64), room)

    def __len__(self) -> int:
        return self._count

    def rows(self, xyz: np.ndarray) -> np.ndarray:
        """(N,) the row of the voxel of each of (N, 3) points, or -1 if it is out of reach. New voxels are added."""
        return self.rows_of_keys(_point_keys(np.require(xyz, np.float64, ["C", "W"]), float(self.size)))

    def rows_of_keys(self, keys: np.ndarray) -> np.ndarray:
        """Replace (N,) int64 results of `cell_key` by their rows, in place, and return them. New voxels are added."""
        if self._count + len(keys) > len(self._keys):
            self._allocate(self._keys[: self._count], max(self._count + len(keys), 2 * self._count))
        self._count = _insert_keys(keys, self._slots, self._shift, self._keys, self._count)
        return keys

    def rows_in_boxes(self, boxes: np.ndarray, most: int) -> np.ndarray | None:
        """The rising rows of all voxels in some boxes, or None once the table holds over `most`. New ones are added.

        Args:
            boxes: (B, 6) int32 first and last cells, both included, and within reach.
            most: Bounds the memory that a huge box can take.
        """
        while True:
            touched = np.zeros(len(self._keys), bool)
            self._count, done = _insert_boxes(boxes, self._slots, self._shift, self._keys, self._count, touched)
            if self._count > most:
                return None
            if done:
                return np.flatnonzero(touched)
            self._allocate(self._keys, max(1, 2 * self._count))

    def cells(self, start: int = 0) -> np.ndarray:
        """(M, 3) int64 coordinates of the voxels, from row `start` on."""
        return (self._keys[start : self._count, None] >> _KEY_SHIFTS & (2 * REACH - 1)) - REACH

    def _allocate(self, keys: np.ndarray, room: int) -> None:
        bits = (room + room // 2 + 1).bit_length()
        self._keys = np.empty(room, np.int64)
        self._slots, self._shift = np.zeros(1 << bits, np.uint32), 64 - bits
        _insert_keys(keys.copy(), self._slots, self._shift, self._keys, 0)


@kernel(inline="always")
def cell_key(x: float, y: float, z: float) -> int:
    """The key of the unit cell that holds a position, or -1 if that is out of reach or not finite."""
    inside = abs(x) < REACH and abs(y) < REACH and abs(z) < REACH
    return int(x + REACH) << 42 | int(y + REACH) << 21 | int(z + REACH) if inside else -1


@kernel(inline="always")
def _slot(key: int, slots: np.ndarray, shift: int, keys: np.ndarray) -> np.int64:
    """Where a key is, or else would go, by linear probing. A slot holds its row plus one, or zero."""
    slot = np.int64(np.uint64(key) * _GOLDEN_RATIO >> np.uint64(shift))
    while slots[slot] and keys[slots[slot] - 1] != key:
        slot = (slot + 1) & (len(slots) - 1)
    return slot


@kernel
def _point_keys(xyz: np.ndarray, size: float) -> np.ndarray:
    keys = np.empty(len(xyz), np.int64)
    for i in range(len(xyz)):
        keys[i] = cell_key(np.floor(xyz[i, 0] / size), np.floor(xyz[i, 1] / size), np.floor(xyz[i, 2] / size))
    return keys


@kernel
def _insert_keys(wanted: np.ndarray, slots: np.ndarray, shift: int, keys: np.ndarray, count: int) -> int:
    """Overwrite each wanted key with its row. Returns the new number of rows."""
    previous, row = -1, np.int64(-1)
    for i in range(len(wanted)):
        key = wanted[i]
        if key < 0:
            continue
        if key != previous:  # Scanners write neighbours in a row.
            slot = _slot(key, slots, shift, keys)
            if not slots[slot]:
                keys[count], slots[slot] = key, count + 1
                count += 1
            previous, row = key, np.int64(slots[slot]) - 1
        wanted[i] = row
    return count


@kernel
def _insert_boxes(
    boxes: np.ndarray, slots: np.ndarray, shift: int, keys: np.ndarray, count: int, touched: np.ndarray
) -> tuple[int, bool]:
    """Mark the row of every cell in some boxes. Returns the new number of rows, and whether all of them fitted."""
    for box in range(len(boxes)):
        for x in range(boxes[box, 0], boxes[box, 3] + 1):
            for y in range(boxes[box, 1], boxes[box, 4] + 1):
                for z in range(boxes[box, 2], boxes[box, 5] + 1):
                    key = cell_key(x, y, z)
                    slot = _slot(key, slots, shift, keys)
                    if not slots[slot]:
                        if count == len(keys):
                            return count, False
                        keys[count], slots[slot] = key, count + 1
                        count += 1
                    touched[slots[slot] - 1] = True
    return count, True


@kernel
def add_rows(sums: np.ndarray, rows: np.ndarray, values: np.ndarray) -> None:
    """Add (N, C) values to the (N,) rows of (M, C) sums, in place. Negative rows are left out."""
    for i in range(len(rows)):
        if rows[i] >= 0:
            for column in range(values.shape[1]):
                sums[rows[i], column] += values[i, column]
