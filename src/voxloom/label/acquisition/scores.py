"""Scoring one scan. Only a score and a descriptor for each of its units outlive the call."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from voxloom.engine.optimizers import evaluating
from voxloom.geometry.cloud import PointCloud
from voxloom.label.acquisition.descriptors import describe_shapes
from voxloom.label.acquisition.selection import WHOLE, Units
from voxloom.label.acquisition.strategies import SelectionSettings, Strategy, entropy, point_scores
from voxloom.label.acquisition.supervoxels import Regions, RegionSettings, find_regions
from voxloom.segment.prediction.segmenter import Segmenter
from voxloom.segment.preprocessing import Points


@dataclass(frozen=True)
class Surveyor:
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
        if self.strategy.unit == "regions" or self.strategy.method in ("redal", "segment-entropy", "diversity"):
            regions = find_regions(cloud, self.regions, self.sweep)
        else:
            regions = Regions(np.zeros(len(used), np.int32), np.zeros(1), np.zeros(1))
        sizes = np.bincount(regions.ids, minlength=len(regions))
        unused = np.bincount(regions.ids[~used], minlength=len(regions))
        if len(used):
            score, descriptor = self._measure(cloud, regions, sizes)
        else:
            score, descriptor = np.zeros(0), np.zeros((0, 0))
        if self.strategy.unit == "scans" and len(used):
            numbers, sizes, unused = np.array([WHOLE]), sizes.sum(keepdims=True), unused.sum(keepdims=True)
        else:
            numbers, sizes, unused = np.arange(1, len(regions)), sizes[1:], unused[1:]
            score, descriptor = score[1:], descriptor[1:]
        cost = np.where(2 * unused >= sizes, unused, 0)
        return Units(np.full(len(numbers), index), numbers, cost, score, descriptor.astype(np.float32))

    def members(self, cloud: PointCloud, numbers: np.ndarray) -> np.ndarray:
        """(N,) for each valid point, whether it is in one of some units."""
        if WHOLE in numbers:
            return np.ones(int(cloud.valid.sum()), bool)
        return np.isin(self.ids(cloud), numbers) if len(numbers) else np.zeros(int(cloud.valid.sum()), bool)

    def ids(self, cloud: PointCloud) -> np.ndarray:
        """(N,) the region of each valid point."""
        return find_regions(cloud, self.regions, self.sweep).ids

    def _measure(self, cloud: PointCloud, regions: Regions, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The score and descriptor of each region, region 0 included, or of the whole scan."""
        method, whole = self.strategy.method, self.strategy.unit == "scans"
        score, descriptor, bottleneck = np.zeros(len(regions)), np.zeros((len(regions), 0)), None
        if method == "diversity":
            descriptor = describe_shapes(cloud, regions, self.regions.seed_spacing or 1.0)
        elif self.strategy.needs_model:
            score, votes, features, bottleneck = self._network_means(cloud, regions.ids, sizes)
            if method == "segment-entropy":
                score = entropy(torch.from_numpy(votes)).numpy()
                sizes = np.arange(len(regions)) > 0 if len(regions) > 1 else sizes  # Regions weigh alike.
            if method == "redal":
                score = (
                    score + self.selection.contrast * regions.contrast + self.selection.variation * regions.variation
                )
            if method in ("redal", "core-set"):
                descriptor = features
        if not whole:
            return score, descriptor
        shares = sizes[None] / sizes.sum()
        return shares @ score, bottleneck[None] if bottleneck is not None and descriptor.size else shares @ descriptor

    def _network_means(self, cloud: PointCloud, ids: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, ...]:
        """Each region's mean uncertainty, predicted classes and features; and the scan's mean bottleneck feature."""
        assert self.model is not None
        points, weights = self.model.preprocessing.points(cloud), (1 / sizes.clip(min=1)).astype(np.float32)
        means: list[Any] = [0.0] * 4
        for rows, own in self.model.tiles(points):
            with evaluating(self.model.network, {}):
                chances, features, bottleneck, voxels = self._run(Points(points.xyz[rows], points.values[rows]))
            votes, regions = nn.functional.one_hot(chances.argmax(dim=1), chances.shape[1]).float(), ids[rows[own]]
            averaging = sparse.csr_array((weights[regions], (regions, voxels.numpy()[own])), (len(sizes), len(chances)))
            parts = [
                averaging @ each.cpu().numpy()
                for each in (point_scores(self.strategy.method, chances), votes, features)
            ]
            parts.append(bottleneck.mean(dim=0).cpu().numpy() * (len(regions) / len(ids)))
            means = [mean + part for mean, part in zip(means, parts, strict=True)]
        return tuple(means)

    def _run(self, points: Points) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        assert self.model is not None
        passes = self.selection.passes if self.strategy.method == "mc-dropout" else 1
        chances = torch.zeros(())
        with _dropout(self.model.network, passes > 1):
            for _ in range(passes):
                output, voxel_of_point = self.model.run(points)
                chances = chances + output.logits.float().softmax(dim=1) / passes
        return chances, output.features.float(), output.bottleneck.features.float(), voxel_of_point


@contextmanager
def _dropout(network: nn.Module, on: bool) -> Iterator[None]:
    """Dropout alone as in training, with batch normalisation still frozen."""
    layers = [module for module in network.modules() if isinstance(module, nn.Dropout)]
    for layer in layers:
        layer.train(on)
    try:
        yield
    finally:
        for layer in layers:
            layer.eval()
