"""The scans of a session's pool: finding them by path or by a region's key, and copying them into the dataset."""

from pathlib import Path
from typing import Any

import numpy as np

from voxloom.datasets.segmentation.partial import PartialDataset
from voxloom.datasets.segmentation.poses import find_pose, nearby_scans
from voxloom.errors import InputError
from voxloom.io.files import PathLike
from voxloom.label.exchange.pool import ScanPool
from voxloom.label.exchange.store import Source, describe_source, with_copy


class Scans:
    def __init__(self, pool: ScanPool) -> None:
        self._pool, self._sources = pool, dict[str, Source]()
        self._keys = {spelling: key for key, path in pool.scans.items() for spelling in (path, path.resolve())}

    def key(self, scan: PathLike) -> str:
        """A scan's fingerprint."""
        if (key := self._keys.get(Path(scan)) or self._keys.get(Path(scan).resolve())) is None:
            raise InputError(f"{scan} is not a scan of {self._pool.path}. Name one of the session's `scans`.")
        return key

    def source(self, key: str) -> Source:
        if key not in self._sources:
            self._sources[key] = describe_source(self._pool.scans[key], key)[0]
        return self._sources[key]

    def checked(self, key: str, rows: Any) -> np.ndarray:
        """Some rows of a scan, or a mask of all, as distinct ascending numbers."""
        rows, source = np.asarray(rows), self.source(key)
        if rows.dtype == bool and rows.shape == (source.points,):
            return np.flatnonzero(rows)
        if rows.size and (rows.dtype.kind not in "iu" or rows.min() < 0 or rows.max() >= source.points):
            raise InputError(f"The rows of {source.path} are whole numbers from 0 to {source.points - 1}. Give those.")
        rows = np.sort(rows.astype(np.int64).ravel())
        return rows[np.diff(rows, prepend=-1) != 0]

    @staticmethod
    def region_key(scan: str, first_row: int) -> str:
        return f"{scan}-{first_row}"

    def parse(self, key: str) -> tuple[str, np.ndarray]:
        """The scan and the (1,) row of a region's key."""
        scan, _, row = key.partition("-")
        if scan not in self._pool.scans or not row.isdecimal() or len(row) > 15 or int(row) >= self.source(scan).points:
            raise InputError(f"There is no region {key!r}. Ask for the next one.")
        return scan, np.array([int(row)])

    def copied_into(self, dataset: PartialDataset, key: str) -> PartialDataset:
        """With a scan, and a few that were taken near it, to which training can carry its labels."""
        for each in (key, *self._near(key)):
            if each not in dataset.scans:
                dataset = with_copy(dataset, each, self._pool.name(each), self.source(each))
        return dataset

    def _near(self, key: str) -> list[str]:
        path = self._pool.scans[key]
        if (pose := find_pose(path)) is None:
            return []
        beside = {other: find_pose(each) for other, each in self._pool.scans.items() if each.parent == path.parent}
        return nearby_scans(pose, {other: theirs for other, theirs in beside.items() if theirs})
