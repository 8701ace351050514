"""An open hash table from voxels to rows. It runs on one thread, since rows follow the order of the points."""

import numpy as np

from voxloom.ops.runtime.threads import kernel

REACH = 2**20
"""Points this many voxels or more from the origin get no row."""


class VoxelTable:
    """Numbers the voxels of a grid as points first fall in them."""

    def __init__(self, size: float, room: int = 1024) -> None:
        self.size, self._count = size, 0
        self._allocate(np.empty(0, np.int64), room)

    def __len__(self) -> int:
        return self._count

    def rows(self, xyz: np.ndarray) -> np.ndarray:
        """(N,) the row of each point's voxel, or -1 if it is out of reach."""
        if self._count + len(xyz) > len(self._keys):
            self._allocate(self._keys[: self._count], max(self._count + len(xyz), 2 * self._count))
        rows, xyz = np.empty(len(xyz), np.int64), np.require(xyz, np.float64, ["C", "W"])
        self._count = _find(xyz, float(self.size), self._slots, self._shift, self._keys, self._count, rows)
        return rows

    def cells(self) -> np.ndarray:
        """(M, 3) the whole coordinates of each row's voxel."""
        return (self._keys[: self._count, None] >> np.array([42, 21, 0]) & (2 * REACH - 1)) - REACH

    def _allocate(self, keys: np.ndarray, room: int) -> None:
        bits = (room + room // 2).bit_length()
        self._keys, self._slots, self._shift = np.empty(room, np.int64), np.zeros(1 << bits, np.uint32), 64 - bits
        self._keys[: len(keys)] = keys
        _rehash(self._keys[: len(keys)], self._slots, self._shift)


@kernel(inline="always")
def _slot(key: int, slots: np.ndarray, shift: int, keys: np.ndarray) -> np.int64:
    """Where a key is, or else would go. A slot holds its row plus one."""
    slot = np.int64(np.uint64(key) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(shift))
    while slots[slot] and keys[slots[slot] - 1] != key:
        slot = (slot + 1) & (len(slots) - 1)
    return slot


@kernel
def _rehash(keys: np.ndarray, slots: np.ndarray, shift: int) -> None:
    for row in range(len(keys)):
        slots[_slot(keys[row], slots, shift, keys)] = row + 1


@kernel
def _find(
    xyz: np.ndarray, size: float, slots: np.ndarray, shift: int, keys: np.ndarray, count: int, rows: np.ndarray
) -> int:
    for i in range(len(xyz)):
        x, y, z = np.floor(xyz[i, 0] / size), np.floor(xyz[i, 1] / size), np.floor(xyz[i, 2] / size)
        inside = abs(x) < REACH and abs(y) < REACH and abs(z) < REACH
        rows[i] = int(x + REACH) << 42 | int(y + REACH) << 21 | int(z + REACH) if inside else -1
    for i in range(len(xyz)):
        key = rows[i]
        if key >= 0:
            slot = _slot(key, slots, shift, keys)
            if not slots[slot]:
                keys[count], slots[slot] = key, count + 1
                count += 1
            rows[i] = np.int64(slots[slot]) - 1
    return count


@kernel
def add_rows(sums: np.ndarray, rows: np.ndarray, values: np.ndarray) -> None:
    """See `reference.add_rows`."""
    for i in range(len(rows)):
        if rows[i] >= 0:
            for column in range(values.shape[1]):
                sums[rows[i], column] += values[i, column]
