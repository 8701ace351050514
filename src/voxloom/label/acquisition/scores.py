"""Acquisition scores: how much labelling each unit of a scan would teach. Nothing of its points outlives the call."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from voxloom.engine.optimizers import evaluating
from voxloom.geometry.cloud import PointCloud
from voxloom.label.acquisition.descriptors import describe_shapes
from voxloom.label.acquisition.selection import WHOLE, Units
from voxloom.label.acquisition.strategies import SelectionSettings, Strategy, entropy, uncertainty
from voxloom.label.acquisition.supervoxels import RegionSettings, Supervoxels, find_supervoxels
from voxloom.segment.prediction.segmenter import Segmenter
from voxloom.segment.preprocessing import Points


class _Means(NamedTuple):
    """What a network says of a scan, averaged over each of its R + 1 supervoxels."""

    uncertainty: np.ndarray
    """(R + 1,)."""
    votes: np.ndarray
    """(R + 1, classes) the share of the points that each class is predicted for."""
    features: np.ndarray
    """(R + 1, F) those before the classifier."""
    bottleneck: np.ndarray
    """(B,) the coarsest features, averaged over the whole scan."""


@dataclass(frozen=True)
class AcquisitionScorer:
    """Cuts scans into units, which are supervoxels or whole scans, and scores them by one strategy."""

    strategy: Strategy
    regions: RegionSettings
    selection: SelectionSettings
    sweep: bool
    """Whether the scans are single LiDAR sweeps."""
    model: Segmenter | None = None

    def units(self, index: int, cloud: PointCloud, used: np.ndarray) -> Units:
        """The units of scan `index`, whose (N,) `used` valid points have been chosen before.

        A unit costs its unused points, and counts as chosen once more than half are used.
        """
        if not len(used):
            none = np.zeros(0, np.int64)
            return Units(none, none, none, np.zeros(0), np.zeros((0, 0), np.float32))
        whole = self.strategy.unit == "scans"
        if whole and self.strategy.method not in ("redal", "segment-entropy", "diversity"):
            regions = Supervoxels(np.zeros(len(used), np.int32), np.zeros(1), np.zeros(1))
        else:
            regions = find_supervoxels(cloud, self.regions, self.sweep)
        sizes = np.bincount(regions.ids, minlength=len(regions))
        unused = np.bincount(regions.ids[~used], minlength=len(regions))
        score, descriptor, predicted = self._measure(cloud, regions, sizes)

        if whole:
            numbers, sizes, unused = np.array([WHOLE]), sizes.sum(keepdims=True), unused.sum(keepdims=True)
        else:  # Region 0 is the points that are in no supervoxel.
            numbers, sizes, unused = np.arange(1, len(regions)), sizes[1:], unused[1:]
            score, descriptor, predicted = score[1:], descriptor[1:], predicted[1:]
        cost = np.where(2 * unused >= sizes, unused, 0)
        scans = np.full(len(numbers), index)
        return Units(scans, numbers, cost, score, descriptor.astype(np.float32), None if whole else predicted.copy())

    def members(self, cloud: PointCloud, numbers: np.ndarray) -> np.ndarray:
        """(N,) for each valid point, whether it is in one of some units."""
        if WHOLE in numbers or not len(numbers):
            return np.full(int(cloud.valid.sum()), WHOLE in numbers)
        return np.isin(self.ids(cloud), numbers)

    def ids(self, cloud: PointCloud) -> np.ndarray:
        """(N,) the supervoxel of each valid point."""
        return find_supervoxels(cloud, self.regions, self.sweep).ids

    def _measure(self, cloud: PointCloud, regions: Supervoxels, sizes: np.ndarray) -> tuple[np.ndarray, ...]:
        """The supervoxels' (R + 1,) scores and (R + 1, D) descriptors, or a whole scan's one; and their classes."""
        predicted = np.zeros(len(regions), np.int16)
        method, whole = self.strategy.method, self.strategy.unit == "scans"
        score, descriptor = np.zeros(len(regions)), np.zeros((len(regions), 0))
        if method == "diversity":
            descriptor = describe_shapes(cloud, regions, self.regions.seed_spacing or 1.0)
        elif self.strategy.needs_model:
            means = self._network_means(cloud, regions.ids, sizes)
            score, predicted = means.uncertainty, means.votes.argmax(axis=1).astype(np.int16)
        if method == "redal":
            score = score + self.selection.contrast * regions.contrast + self.selection.variation * regions.variation
        elif method == "segment-entropy":
            score = entropy(torch.from_numpy(means.votes)).numpy()
            if len(regions) > 1:  # Supervoxels weigh alike, whatever their size.
                sizes = np.arange(len(regions)) > 0

        shares = sizes[None] / sizes.sum()
        if method in ("redal", "core-set"):
            descriptor = means.bottleneck[None] if whole else means.features
        elif whole:
            descriptor = shares @ descriptor
        return shares @ score if whole else score, descriptor, predicted

    def _network_means(self, cloud: PointCloud, ids: np.ndarray, sizes: np.ndarray) -> _Means:
        assert self.model is not None
        points = self.model.preprocessing.points(cloud)
        weights = (1 / sizes.clip(min=1)).astype(np.float32)
        total = _Means(*np.zeros((4, 1), np.float32))
        for rows, own in self.model.tiles(points):
            tile = Points(points.xyz[rows], points.values[rows])
            probabilities, features, bottleneck, voxel_of_point = self._predict(self.model, tile)
            votes = nn.functional.one_hot(probabilities.argmax(dim=1), probabilities.shape[1]).float()

            # Row r takes the mean over supervoxel r, of those of its points that this tile owns.
            regions, voxels = ids[rows[own]], voxel_of_point.numpy()[own]
            averaging = sparse.csr_array((weights[regions], (regions, voxels)), (len(sizes), len(probabilities)))
            part = _Means(
                uncertainty=averaging @ uncertainty(self.strategy.method, probabilities).cpu().numpy(),
                votes=averaging @ votes.cpu().numpy(),
                features=averaging @ features.cpu().numpy(),
                bottleneck=bottleneck.mean(dim=0).cpu().numpy() * (len(regions) / len(ids)),
            )
            total = _Means(*map(np.add, total, part))
        return total

    def _predict(self, model: Segmenter, points: Points) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """A tile's (M, classes) probabilities, (M, F) features and bottleneck by voxel, and each point's voxel."""
        passes = self.selection.passes if self.strategy.method == "mc-dropout" else 1
        probabilities = torch.zeros(())
        with evaluating(model.network, {}):
            for module in model.network.modules():
                if isinstance(module, nn.Dropout):  # As in training, while batch normalisation stays frozen.
                    module.train(passes > 1)
            for _ in range(passes):
                output, voxel_of_point = model.run(points)
                probabilities = probabilities + output.logits.float().softmax(dim=1) / passes
        return probabilities, output.features.float(), output.bottleneck.features.float(), voxel_of_point
