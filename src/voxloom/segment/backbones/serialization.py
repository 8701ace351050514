"""Putting one level's voxels in order along space-filling curves, for attention within runs."""

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor

from voxloom.geometry.tracing import untraced
from voxloom.ops.attention import Runs, cut_into_runs
from voxloom.ops.curves import CURVES, DEEPEST, curve_codes
from voxloom.ops.spatial import argsort


class Serialization:
    """The orders of some voxels. Each cloud has its own origin and depth, so a batch does not change its result.

    Args:
        coords: (N, 4) batch, x, y, z.
        run_length: The voxels that attend to each other.
        shuffled: Whether blocks meet the curves in a random order, as in training.
    """

    def __init__(self, coords: Tensor, run_length: int, shuffled: bool) -> None:
        self._coords, self._run_length = coords, run_length
        turns = torch.randperm(len(CURVES)).tolist() if shuffled else range(len(CURVES))
        self._curves = [CURVES[turn] for turn in turns]
        self._runs: dict[tuple[str, tuple[int, ...]], Runs] = {}

    @cached_property
    def _clouds(self) -> tuple[Tensor, list[int]]:
        """(N,) the cloud of each voxel, counted from 0, and the size of each cloud."""
        _, cloud, counts = self._coords[:, 0].unique(return_inverse=True, return_counts=True)
        return cloud, counts.tolist()

    @cached_property
    def cells(self) -> Tensor:
        """(N, 3) int64, from the lowest corner of each cloud."""
        cells = self._coords[:, 1:].long()
        return cells - self._of_each_cloud(cells, "amin")[self._clouds[0]]

    @cached_property
    def spans(self) -> list[int]:
        """The largest of each cloud's `cells`, on any axis."""
        return self._of_each_cloud(self.cells, "amax").amax(dim=1).tolist()

    def _of_each_cloud(self, cells: Tensor, reduction: str) -> Tensor:
        cloud, counts = self._clouds
        start = cells.new_zeros(len(counts), 3)
        return start.scatter_reduce_(0, cloud[:, None].expand_as(cells), cells, reduction, include_self=False)

    @untraced
    def runs(self, block: int, depths: Sequence[int]) -> Runs:
        """The runs of a stage's nth block, along a curve that has so many bits an axis in each cloud."""
        key = self._curves[block % len(CURVES)], tuple(depths)
        if key not in self._runs:
            self._runs[key] = cut_into_runs(self._order(*key), self._clouds[1], self._run_length)
        return self._runs[key]

    def _order(self, curve: str, depths: Sequence[int]) -> Tensor:
        cloud, counts = self._clouds
        bits = torch.tensor(depths, dtype=torch.int64).to(cloud.device)[cloud]
        excess = (bits - DEEPEST).clamp(min=0)  # A wider cloud is ordered by blocks of cells.
        order = argsort(curve_codes(self.cells >> excess[:, None], bits - excess, curve))
        return order if len(counts) == 1 else order[argsort(cloud[order])]
