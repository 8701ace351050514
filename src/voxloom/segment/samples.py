"""Training samples: crops of scans, mixed, augmented and voxelised."""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from voxloom.datasets.augment import AugmentSettings, jitter_colors, move_points
from voxloom.datasets.labelled import IGNORED, Scan
from voxloom.ops.voxelization import voxelize
from voxloom.segment.features import GEOMETRIC, Points, Preprocessing

_CACHE_BYTES = 2**30
_RARE = 0.02


class Batch(NamedTuple):
    """Voxels of one or more samples, packed."""

    coords: Tensor
    features: Tensor
    labels: Tensor
    sizes: list[int]


@dataclass(frozen=True)
class _Piece:
    xyz: np.ndarray
    values: np.ndarray
    labels: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "_Piece":
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows
        return _Piece(self.xyz.take(rows, axis=0), self.values.take(rows, axis=0), self.labels[rows])

    def __add__(self, other: "_Piece") -> "_Piece":
        pairs = (self.xyz, other.xyz), (self.values, other.values), (self.labels, other.labels)
        return _Piece(*map(np.concatenate, pairs))


@dataclass(frozen=True)
class _Prepared:
    points: _Piece
    voxel_xy: np.ndarray
    """(2, M): one point of each voxel."""
    centres: np.ndarray
    """Rows that crops may be centred on."""
    centre_odds: np.ndarray
    """Their cumulative weights."""

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in (*vars(self.points).values(), self.voxel_xy, self.centres, self.centre_odds))


class Sampler:
    """Draws samples from scans, which it keeps in memory as far as a gigabyte goes.

    Args:
        scans: The training scans.
        preprocessing: The model's.
        augment: How samples vary.
        crop: The most voxels in a sample. A larger scan gives a column around one of its labelled points.
        shares: (classes,) how common each class is. Crops favour the rare ones.
        indoor: Which of the published recipes applies.
    """

    def __init__(
        self,
        scans: Sequence[Scan],
        preprocessing: Preprocessing,
        augment: AugmentSettings,
        crop: int,
        shares: np.ndarray,
        indoor: bool,
    ) -> None:
        self.scans, self.preprocessing, self.augment = scans, preprocessing, augment
        self.crop, self.shares, self.indoor = crop, shares, indoor
        self._cache: OrderedDict[int, _Prepared] = OrderedDict()

    def __call__(self, index: int, rng: np.random.Generator) -> Batch:
        piece = self._piece(index, rng)
        mix, paste = rng.random() < self.augment.mix, rng.random() < self.augment.paste
        if mix or paste:
            other = self._piece(int(rng.integers(len(self.scans))), rng)
            taken = np.append(self.shares < _RARE, False)[other.labels] & paste
            if mix:
                piece, taken = piece[piece.xyz[:, 0] < 0], taken | (other.xyz[:, 0] >= 0)
            piece += other[taken]
        # The shift varies how points fall into voxels, at every level of the network.
        shift = rng.uniform(0, 16 * self.preprocessing.voxel_size, 3).astype(np.float32)
        cells, features = self.preprocessing.voxels(Points(piece.xyz + shift, piece.values))
        labels, known = np.full(len(features), IGNORED), piece.labels != IGNORED
        labels[cells.inverse.numpy()[known]] = piece.labels[known]
        return Batch(cells.coords, features, torch.from_numpy(labels), [len(labels)])

    def _piece(self, index: int, rng: np.random.Generator) -> _Piece:
        """An augmented crop, centred on the origin and standing on z = 0."""
        scan = self._prepared(index)
        piece = scan.points
        if not len(piece.xyz):
            return piece
        if scan.voxel_xy.shape[1] > self.crop and len(scan.centres):
            x, y, _ = piece.xyz[scan.centres[np.searchsorted(scan.centre_odds, rng.random() * scan.centre_odds[-1])]]
            reach = np.partition((scan.voxel_xy[0] - x) ** 2 + (scan.voxel_xy[1] - y) ** 2, self.crop)[self.crop]
            piece = piece[(piece.xyz[:, 0] - x) ** 2 + (piece.xyz[:, 1] - y) ** 2 <= reach]
        some = piece.xyz[:: len(piece.xyz) // 500 + 1]
        foot = np.array([*np.median(some[:, :2], axis=0), np.quantile(some[:, 2], 0.15)], np.float32)
        xyz = move_points(piece.xyz - foot, self.augment, self.indoor, rng).astype(np.float32)
        return _Piece(xyz, self._vary(piece.values.copy(), rng), piece.labels)

    def _vary(self, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        for name, span in self.preprocessing.columns().items():
            if name == "xyz":
                values[:, span] = move_points(values[:, span], self.augment, self.indoor, rng)
            elif name == "colors" and self.augment.color:
                values[:, span] = jitter_colors(values[:, span], rng)
            elif name not in (*GEOMETRIC, "colors") and self.augment.field_noise:
                mean, std = self.preprocessing.mean[span.start], self.preprocessing.std[span.start]
                gain, offset = rng.normal(0, self.augment.field_noise, 2)
                noise = rng.standard_normal((len(values), 1), np.float32) * (self.augment.field_noise / 2)
                values[:, span] += gain / 2 * (values[:, span] - mean) + std * (offset + noise)
        return values

    def _prepared(self, index: int) -> _Prepared:
        if index not in self._cache:
            self._cache[index] = self._prepare(self.scans[index])
            while len(self._cache) > 1 and sum(each.nbytes for each in self._cache.values()) > _CACHE_BYTES:
                self._cache.popitem(last=False)
        return self._cache[index]

    def _prepare(self, scan: Scan) -> _Prepared:
        labelled = scan.read()
        points = self.preprocessing.points(labelled.cloud)
        labels = labelled.labels[labelled.cloud.valid.numpy()].astype(np.int16)
        first = voxelize(points.xyz, self.preprocessing.voxel_size).first.numpy()
        centres = first[labels[first] != IGNORED]
        if not len(centres):
            centres = np.flatnonzero(labels != IGNORED) if (labels != IGNORED).any() else first
        odds = np.maximum(self.shares, 1e-3)[labels[centres]] ** -0.5
        return _Prepared(
            _Piece(points.xyz, points.values, labels), points.xyz[first, :2].T.copy(), centres, odds.cumsum()
        )


def collate(samples: list[Batch]) -> Batch:
    coords = torch.cat([sample.coords for sample in samples])
    sizes = [len(sample.coords) for sample in samples]
    coords[:, 0] = torch.arange(len(samples), dtype=torch.int32).repeat_interleave(torch.tensor(sizes))
    features, labels = torch.cat([s.features for s in samples]), torch.cat([s.labels for s in samples])
    return Batch(coords, features, labels, sizes)
