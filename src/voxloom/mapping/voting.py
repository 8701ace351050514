"""The map itself: for each voxel, the mean of its points and the votes for its class."""

import logging

import numpy as np

from voxloom.io.limits import available_memory, limit
from voxloom.ops.spatial import VoxelTable, add_rows

_log = logging.getLogger(__name__)

_KEPT, _MOVING, _OFFSET, _VALUES = 0, 1, slice(2, 5), 5
_COPIES = 6
"""The peak memory of a map, while it grows or is written, over that of its sums."""


class VoxelVotes:
    """Its memory follows the voxels that are occupied. If they outgrow the machine, it doubles their size."""

    def __init__(self, size: float, origin: np.ndarray, values: int, classes: int) -> None:
        self.table, self.origin, self._first_vote = VoxelTable(size), origin, _VALUES + values
        self._sums = np.zeros((0, self._first_vote + classes), np.float32)
        self.out_of_reach = 0
        self._most = min(limit("points"), available_memory() // (_COPIES * self._sums.shape[1] * 4))

    def add(self, xyz: np.ndarray, values: np.ndarray, labels: np.ndarray | None, moving: np.ndarray) -> None:
        """Count (N, 3) points with their (N, C) values and (N,) labels. Moving ones count only against a voxel."""
        xyz = xyz - self.origin
        rows, cells = self.table.rows(xyz), xyz / self.table.size
        self.out_of_reach += int((rows < 0).sum())
        if len(self._sums) < len(self.table):
            self._sums.resize((len(self.table) + len(self.table) // 4, self._sums.shape[1]), refcheck=False)
        each = np.zeros((len(xyz), self._sums.shape[1]), np.float32)
        each[:, _KEPT], each[:, _OFFSET], each[:, _VALUES : self._first_vote] = 1, cells - np.floor(cells), values
        if labels is not None:
            each[np.arange(len(xyz)), self._first_vote + labels] = 1
        each[moving] = np.eye(each.shape[1], dtype=np.float32)[_MOVING]
        add_rows(self._sums, rows, each)
        while len(self.table) > self._most:
            self._coarsen()

    def result(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The (M, 3) means, (M,) counts, (M, C) mean values and (M, classes) votes of the voxels that stood still."""
        sums = self._sums[: len(self.table)]
        still = sums[:, _KEPT] > sums[:, _MOVING]
        sums, counts = sums[still], sums[still, _KEPT, None]
        xyz = (self.table.cells()[still] + sums[:, _OFFSET] / counts) * self.table.size + self.origin
        return xyz, counts[:, 0], sums[:, _VALUES : self._first_vote] / counts, sums[:, self._first_vote :]

    def _coarsen(self) -> None:
        cells, sums = self.table.cells(), self._sums[: len(self.table)]
        sums[:, _OFFSET] = (sums[:, _OFFSET] + (cells & 1) * sums[:, _KEPT, None]) / 2
        self.table = VoxelTable(2 * self.table.size)
        rows = self.table.rows((cells + 0.5) * (self.table.size / 2))
        self._sums = np.zeros((len(self.table), sums.shape[1]), np.float32)
        add_rows(self._sums, rows, sums)
        _log.warning("The map has outgrown this machine's memory, so its voxels are now %g wide.", self.table.size)


class LabelTally:
    """The votes of the scans' own labels, which may be any numbers or words. Each value has a table of its voxels."""

    def __init__(self, size: float, origin: np.ndarray) -> None:
        self._size, self._origin = size, origin
        self.tables: dict[int | str, tuple[VoxelTable, np.ndarray]] = {}

    def add(self, xyz: np.ndarray, labels: np.ndarray) -> None:
        """Count (N, 3) points with their (N,) labels. Negative and empty ones are no vote."""
        values, sizes = np.unique(labels, return_counts=True)
        groups = np.split(np.argsort(labels, kind="stable"), sizes.cumsum()[:-1])
        for value, members in zip(values.tolist(), groups, strict=False):
            if value == "" or (isinstance(value, int) and value < 0):
                continue
            table, counts = self.tables.get(value) or (VoxelTable(self._size), np.zeros((0, 1), np.float32))
            rows = table.rows(xyz[members] - self._origin)
            if len(counts) < len(table):
                counts = np.r_[counts, np.zeros((2 * len(table) - len(counts), 1), np.float32)]
            add_rows(counts, rows, np.ones((len(rows), 1), np.float32))
            self.tables[value] = table, counts

    def winners(self, xyz: np.ndarray, size: float) -> np.ndarray:
        """(M,) the commonest label in the voxel of each of (M, 3) points, at a multiple of the first voxel size."""
        voxels = VoxelTable(size)
        row_of_point = voxels.rows(xyz - self._origin)
        count = len(voxels)
        most, winner = np.zeros(count), np.full(count, -1)
        for index, (table, counts) in enumerate(self.tables.values()):
            rows = voxels.rows((table.cells() + 0.5) * self._size)
            present, place = np.unique(rows, return_inverse=True)
            votes = np.bincount(place, counts[: len(table), 0])
            inside = (present >= 0) & (present < count)
            present, votes = present[inside], votes[inside]
            ahead = votes > most[present]
            most[present[ahead]], winner[present[ahead]] = votes[ahead], index
        words = any(isinstance(value, str) for value in self.tables)
        values = np.array([*self.tables, ""], str) if words else np.array([*self.tables, -1], np.int32)
        return values[winner[row_of_point]]
