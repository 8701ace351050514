"""A scan in parts that fit in memory, which know their rows in its file."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from voxloom.geometry.cloud import PointCloud
from voxloom.io.formats.las import checked_header, read_las
from voxloom.io.points import read_points
from voxloom.io.survey.blocks import MOST_POINTS, Block, cut_into_blocks
from voxloom.io.survey.index import index_tile, is_streamed

_RUN = 250_000


class PartPoints(NamedTuple):
    cloud: PointCloud
    rows: np.ndarray
    """(N,) ascending: where each of its points is in the file."""
    own: np.ndarray
    """(N,) bool: the valid points that belong to this part. The other valid ones are context."""


@dataclass(frozen=True, eq=False)
class ScanPart:
    """A whole file, or one block of a large LAS or LAZ file."""

    path: Path
    block: Block | None = None

    def read(self) -> PartPoints:
        if (block := self.block) is None:
            cloud = read_points(self.path)
            return PartPoints(cloud, np.arange(len(cloud)), cloud.valid)
        points = replace(block, low=block.low - block.margin, high=block.high + block.margin, margin=0).read(None)
        rows = np.concatenate([rows for _, rows, _ in points.own])
        return PartPoints(points.cloud, rows, self.holds(points.cloud.xyz))

    def holds(self, xyz: np.ndarray) -> np.ndarray:
        """(N,) whether some of the file's points are its own."""
        if self.block is None:
            return np.ones(len(xyz), bool)
        cells = self.block.tiles[0].cells_of(xyz)
        inside = (cells >= self.block.low) & (cells < self.block.high)
        return inside[:, 0] & inside[:, 1]


def streamed_rows(path: Path, most: int | None) -> int:
    """The rows of a file that has more than `most` and can be read in parts; otherwise 0."""
    count = checked_header(path).point_count if most and is_streamed(path) else 0
    return count if count > (most or 0) else 0


def parts_of(path: Path, most: int | None) -> list[ScanPart]:
    """The file, or its blocks if it has more than `most` points. The fullest comes first."""
    if not streamed_rows(path, most):
        return [ScanPart(path)]
    blocks = cut_into_blocks([index_tile(path)], min(MOST_POINTS, most or 0))
    return [ScanPart(path, block) for block in sorted(blocks, key=lambda block: -block.points)] or [ScanPart(path)]


def parts_holding(parts: list[ScanPart], rows: np.ndarray) -> list[ScanPart]:
    """Those of a file's parts that some of its rows are in."""
    if len(parts) < 2 or not len(rows):
        return parts if len(rows) else []
    xyz = positions_of(parts[0].path, rows)
    return [part for part in parts if part.holds(xyz).any()]


def positions_of(path: Path, rows: np.ndarray) -> np.ndarray:
    """(K, 3) for some rows of a LAS or LAZ file. Only the runs of points that they are in are read."""
    xyz, runs = np.empty((len(rows), 3)), rows // _RUN
    for run in np.unique(runs).tolist():
        xyz[runs == run] = read_las(path, slice(run * _RUN, (run + 1) * _RUN)).xyz[rows[runs == run] % _RUN]
    return xyz
