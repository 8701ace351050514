"""Training samples: crops of scans, mixed, augmented and voxelised."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from voxloom.datasets.labelled import IGNORED, Scan
from voxloom.datasets.segmentation.augment import AugmentSettings, jitter_colors, move_points, resurveyed
from voxloom.datasets.store import Store
from voxloom.segment.preprocessing import COMPUTED, DISPENSABLE, NORMALS, RELATIVE_INTENSITY, Points, Preprocessing
from voxloom.segment.training.crops import Cutter, Piece

_CACHE_BYTES = 2**30
_RARE = 0.02
_OTHER_SCANS = 3
_FLIGHTS = 4
"""The versions of each survey: itself, and others as if over hills or with other sensors."""
_BLANKED = 0.25
_POINTS_PER_VOXEL = 1.5
_NORMAL_LENGTH = 0.01


class Batch(NamedTuple):
    """Voxels of one or more samples, packed."""

    coords: Tensor
    features: Tensor
    labels: Tensor
    """Of each voxel; or of some points, for a model that labels those."""
    sizes: list[int]
    """The labels in each sample."""
    patched: Tensor
    """For each label, whether it is in a patch."""
    points: Tensor
    """The features of the labelled points, and none where voxels are labelled."""
    rows: Tensor
    """The voxel of each of those points."""


class Sampler:
    """Draws samples from scans, which it keeps in memory as far as a gigabyte goes, or four for surveys.

    Args:
        scans: The training scans.
        preprocessing: The model's.
        augment: How samples vary.
        crop: The most voxels in a sample. A larger scan gives a column around one of its labelled points.
        shares: (classes,) how common each class is. Crops favour the rare ones.
        indoor: Which of the published recipes applies.
        patch_sizes: The fewest and most voxels in a patch. With these, a scan that has sparse labels gives a sample
            of patches around labels, from itself and a few others, instead of a crop.
    """

    def __init__(
        self,
        scans: Sequence[Scan],
        preprocessing: Preprocessing,
        augment: AugmentSettings,
        crop: int,
        shares: np.ndarray,
        indoor: bool,
        patch_sizes: tuple[int, int] | None = None,
    ) -> None:
        self.scans, self.preprocessing, self.augment = scans, preprocessing, augment
        self.crop, self.shares, self.indoor, self.patch_sizes = crop, shares, indoor, patch_sizes
        self._flights = _FLIGHTS if preprocessing.for_surveys and augment.resurvey else 1
        self._store = Store(_CACHE_BYTES * self._flights)
        self._last: tuple[tuple[int, int], Cutter] | None = None

    def __call__(self, index: int, rng: np.random.Generator) -> Batch:
        if self._cutter(index, 0).sparse:
            joined = collate([self._voxels(piece, rng) for piece in self._patches(index, rng)])
            return joined._replace(sizes=[len(joined.labels)], patched=torch.ones_like(joined.patched))
        piece = self._crop(index, rng)
        mix, paste = rng.random() < self.augment.mix, rng.random() < self.augment.paste
        if mix or paste:
            other = self._crop(int(rng.integers(len(self.scans))), rng)
            taken = np.append(self.shares < _RARE, False)[other.labels] & paste
            if mix:
                piece, taken = piece[piece.xyz[:, 0] < 0], taken | (other.xyz[:, 0] >= 0)
            piece += other[taken]
        return self._voxels(piece, rng)

    def _crop(self, index: int, rng: np.random.Generator) -> Piece:
        flight = int(rng.integers(self._flights)) if self._flights > 1 else 0
        return self._augmented(self._cutter(index, flight).column(self.crop, rng), rng)

    def _patches(self, index: int, rng: np.random.Generator) -> Iterator[Piece]:
        """Small ones show many labels for their cost, and large ones teach the context."""
        assert self.patch_sizes is not None
        fitting = max(
            0, _CACHE_BYTES // self._cutter(index, 0).nbytes - 1
        )  # More would be read afresh for each sample.
        others = rng.integers(len(self.scans), size=_OTHER_SCANS).tolist()[:fitting]
        cutters = [cutter for each in (index, *others) if (cutter := self._cutter(each, 0)).sparse]
        weights = np.array([cutter.weight for cutter in cutters])
        room = min(self.crop, sum(cutter.voxels for cutter in cutters))
        while True:
            size = min(room, round(np.exp(rng.uniform(*np.log(self.patch_sizes)))))
            yield self._augmented(cutters[rng.choice(len(cutters), p=weights / weights.sum())].patch(size, rng), rng)
            if (room := room - size) < self.patch_sizes[0]:
                return

    def _augmented(self, piece: Piece, rng: np.random.Generator) -> Piece:
        """It is centred on the origin, and stands on z = 0."""
        if not len(piece.xyz):
            return piece
        some = piece.xyz[:: len(piece.xyz) // 500 + 1]
        foot = np.array([*np.median(some[:, :2], axis=0), np.quantile(some[:, 2], 0.15)], np.float32)
        xyz, values, spans = piece.xyz - foot, piece.values.copy(), self.preprocessing.columns()
        # These features must move with the points. A normal moves as a short arrow does.
        moving = {"points": xyz}
        if "xyz" in spans:
            moving["xyz"] = values[:, spans["xyz"]]
        if NORMALS in spans:
            moving["tips"] = xyz + _NORMAL_LENGTH * values[:, spans[NORMALS]]
        joined = move_points(np.concatenate(list(moving.values())), self.augment, self.indoor, rng)
        moved = dict(zip(moving, np.split(joined.astype(np.float32), len(moving)), strict=True))
        xyz = moved["points"]
        if "xyz" in spans:
            values[:, spans["xyz"]] = moved["xyz"]
        if NORMALS in spans:
            arrows = moved["tips"] - xyz
            values[:, spans[NORMALS]] = arrows / np.linalg.norm(arrows, axis=1, keepdims=True).clip(min=1e-12)
        return Piece(xyz, self._vary(values, rng), piece.labels)

    def _voxels(self, piece: Piece, rng: np.random.Generator) -> Batch:
        # The shift varies how points fall into voxels, at every level of the network.
        shift = rng.uniform(0, 16 * self.preprocessing.voxel_size, 3).astype(np.float32)
        cells, features, own = self.preprocessing.voxels(Points(piece.xyz + shift, piece.values))
        known = np.flatnonzero(piece.labels != IGNORED)
        if self.preprocessing.labels_points:
            known = known[rng.random(len(known)) * len(known) < _POINTS_PER_VOXEL * len(features)]
            labels = piece.labels[known].astype(np.int64)
        else:
            labels = np.full(len(features), IGNORED)
            labels[cells.inverse.numpy()[known]], known = piece.labels[known], known[:0]
        patched, rows = torch.zeros(len(labels), dtype=torch.bool), torch.from_numpy(known)
        return Batch(
            cells.coords, features, torch.from_numpy(labels), [len(labels)], patched, own[rows], cells.inverse[rows]
        )

    def _vary(self, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        for name, span in self.preprocessing.columns().items():
            if name in DISPENSABLE and rng.random() < _BLANKED:
                values[:, span] = np.nan
            elif name == "colors" and self.augment.color:
                values[:, span] = jitter_colors(values[:, span], rng)
            elif (name == RELATIVE_INTENSITY or name not in (*COMPUTED, "colors")) and self.augment.field_noise:
                mean, std = self.preprocessing.mean[span.start], self.preprocessing.std[span.start]
                gain, offset = rng.normal(0, self.augment.field_noise, 2)
                noise = rng.standard_normal((len(values), 1), np.float32) * (self.augment.field_noise / 2)
                values[:, span] += gain / 2 * (values[:, span] - mean) + std * (offset + noise)
        return values

    def _cutter(self, index: int, flight: int) -> Cutter:
        # A sample asks for its scan more than once, and the store may have no room for it.
        if self._last is None or self._last[0] != (index, flight):
            self._last = (index, flight), self._store.get((index, flight), self._prepare, index, flight)
        return self._last[1]

    def _prepare(self, index: int, flight: int) -> Cutter:
        labelled = self.scans[index].read()
        if flight:
            labelled = resurveyed(labelled, np.random.default_rng([index, flight]))
        points = self.preprocessing.points(labelled.cloud)
        piece = Piece(points.xyz, points.values, labelled.labels[labelled.cloud.valid].astype(np.int16))
        return Cutter(piece, self.preprocessing.voxel_size, self.shares, self.patch_sizes is not None and not flight)


def collate(samples: list[Batch]) -> Batch:
    """Each patch of each sample is an item of its own, which no convolution reaches beyond."""
    coords = torch.cat([sample.coords for sample in samples])
    sizes = [len(sample.coords) for sample in samples]
    items = torch.tensor([int(each.coords[-1, 0]) + 1 if len(each.coords) else 1 for each in samples])
    coords[:, 0] += (items.cumsum(0) - items).int().repeat_interleave(torch.tensor(sizes))
    starts = np.cumsum([0, *sizes]).tolist()
    features, labels, patched, points = (
        torch.cat([getattr(sample, name) for sample in samples]) for name in ("features", "labels", "patched", "points")
    )
    rows = torch.cat([sample.rows + start for sample, start in zip(samples, starts, strict=False)])
    return Batch(coords, features, labels, [len(sample.labels) for sample in samples], patched, points, rows)
