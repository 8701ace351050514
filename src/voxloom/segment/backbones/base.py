"""What training and prediction need of a network, whatever its architecture."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from voxloom.geometry.voxels import SparseVoxels
from voxloom.nn.linear import Linear

_POINTS_IN_CACHE = 4096


class Output(NamedTuple):
    logits: Tensor
    """(N, classes), for the input's voxels, or for its points where the network labels those."""
    features: Tensor
    """(N, C): what the classifier reads."""
    bottleneck: SparseVoxels


class PointInput(NamedTuple):
    features: Tensor
    """(N, C), as for the voxels."""
    voxels: Tensor
    """(N,) the row of each point's voxel."""


@dataclass(frozen=True, kw_only=True)
class BackboneSettings:
    """Each architecture extends these with settings of its own."""

    architecture: str


class PointHead(nn.Module):
    """Corrects a voxel's features for each point in it, since ground and grass share voxels."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.context, self.own = Linear(width + inputs, width), Linear(inputs, width, bias=False)
        self.mix = nn.Sequential(nn.ReLU(inplace=True), Linear(width, width), nn.ReLU(inplace=True))

    def forward(self, features: Tensor, x: SparseVoxels, points: PointInput) -> Tensor:
        context = self.context(torch.cat([features, x.features.to(features.dtype)], dim=1))
        if torch.is_grad_enabled():
            return self._corrected(features, context, *points)
        corrected = features.new_empty(len(points.voxels), features.shape[1])
        for own, voxels, out in zip(*(each.split(_POINTS_IN_CACHE) for each in (*points, corrected)), strict=True):
            out.copy_(self._corrected(features, context, own, voxels))
        return corrected

    def _corrected(self, features: Tensor, context: Tensor, own: Tensor, voxels: Tensor) -> Tensor:
        return features.index_select(0, voxels) + self.mix(context.index_select(0, voxels) + self.own(own))


class Backbone(nn.Module, ABC):
    """Gives each voxel features, and classifies them. A subclass makes its layers, and then calls `add_head`."""

    stride = 16
    """Input voxels along the edge of one of its coarsest."""
    context = 64
    """The voxels that a tile needs around it."""
    variants: tuple[str, ...] = ()
    """Releases whose weights have its shapes, and other arithmetic."""
    variant = ""
    """Which of those it computes as, if any."""

    def add_head(self, inputs: int, width: int, classes: int, per_point: bool, dropout: float) -> None:
        self.dropout = nn.Dropout(dropout)
        self.classifier = nn.Linear(width, classes)
        self.point_head = PointHead(inputs, width) if per_point else None

    @property
    def width(self) -> int:
        """The number of features that it gives."""
        return self.classifier.in_features

    @property
    def tile_voxels(self) -> int:
        """How many voxels it takes at a time, to bound the memory."""
        return 300_000 if self.width <= 48 else 150_000

    @property
    def rates(self) -> dict[str, float]:
        """Factors on the learning rate, for parameters whose names start with a key."""
        return {}

    @abstractmethod
    def embed(self, x: SparseVoxels) -> tuple[Tensor, SparseVoxels]:
        """(N, width) features of the input's voxels, and the coarsest level."""

    def forward(self, x: SparseVoxels, points: PointInput | None = None) -> Output:
        features, bottleneck = self.embed(x)
        if self.point_head is not None:
            points = points or PointInput(x.features, torch.arange(len(x), device=features.device))
            features = self.point_head(features, x, points)
        return Output(self.classifier(features), features, bottleneck)
