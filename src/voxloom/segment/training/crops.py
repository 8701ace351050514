"""Cutting pieces out of a scan, around its labelled points."""

from dataclasses import dataclass

import numpy as np

from voxloom.datasets.labelled import IGNORED
from voxloom.ops.spatial import Tree, voxelize

_SPARSE = 1 / 3
"""A scan has sparse labels if less than this share of its voxels has one."""


@dataclass(frozen=True)
class Piece:
    xyz: np.ndarray
    values: np.ndarray
    labels: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "Piece":
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows
        return Piece(self.xyz.take(rows, axis=0), self.values.take(rows, axis=0), self.labels[rows])

    def __add__(self, other: "Piece") -> "Piece":
        pairs = (self.xyz, other.xyz), (self.values, other.values), (self.labels, other.labels)
        return Piece(*map(np.concatenate, pairs))


class Cutter:
    """One scan, ready to cut.

    Args:
        points: All of it.
        voxel_size: The model's.
        shares: (classes,) how common each class is. Pieces favour the rare ones.
        patches: Whether to prepare for `patch`, if the labels are sparse.
    """

    def __init__(self, points: Piece, voxel_size: float, shares: np.ndarray, patches: bool) -> None:
        self.points, cells = points, voxelize(points.xyz, voxel_size)
        first, labelled = cells.first.numpy(), points.labels != IGNORED
        self.voxels, self._xy = len(first), points.xyz[first, :2].T.copy()
        self._centres = first[labelled[first]]
        self.sparse = patches and bool(labelled.any()) and len(self._centres) < _SPARSE * self.voxels
        if self.sparse:  # A single click is seldom its voxel's first point.
            known = np.flatnonzero(labelled)
            self._centres = known[np.unique(cells.inverse.numpy()[known], return_index=True)[1]]
        if not len(self._centres):
            self._centres = np.flatnonzero(labelled) if labelled.any() else first
        self._odds = (np.maximum(shares, 1e-3)[points.labels[self._centres]] ** -0.5).cumsum()
        self.nbytes = sum(each.nbytes for each in (*vars(points).values(), self._xy, self._centres, self._odds))
        if self.sparse:
            self._tree = Tree(points.xyz[first])
            self._by_voxel = cells.inverse.numpy().argsort(kind="stable")
            self._starts = np.r_[0, np.bincount(cells.inverse.numpy()).cumsum()]
            self.nbytes += self._by_voxel.nbytes + 7 * self._starts.nbytes  # The tree takes six numbers a voxel.

    @property
    def weight(self) -> float:
        """How much the scan's labels are worth, beside another's."""
        return float(self._odds[-1])

    def column(self, voxels: int, rng: np.random.Generator) -> Piece:
        """Everything above and below a disc, which holds so many voxels."""
        if self.voxels <= voxels:
            return self.points
        (x, y, _), xyz = self._centre(rng), self.points.xyz
        reach = np.partition((self._xy[0] - x) ** 2 + (self._xy[1] - y) ** 2, voxels)[voxels]
        return self.points[(xyz[:, 0] - x) ** 2 + (xyz[:, 1] - y) ** 2 <= reach]

    def patch(self, voxels: int, rng: np.random.Generator) -> Piece:
        """A ball that holds so many voxels."""
        near = self._tree.query(self._centre(rng)[None], min(voxels, self.voxels))[1][0]
        counts = self._starts[near + 1] - self._starts[near]
        places = np.repeat(self._starts[near + 1] - counts.cumsum(), counts) + np.arange(counts.sum())
        return self.points[self._by_voxel[places]]

    def _centre(self, rng: np.random.Generator) -> np.ndarray:
        return self.points.xyz[self._centres[np.searchsorted(self._odds, rng.random() * self._odds[-1])]]
