"""The whole network: label both clouds, pick keypoints, then match and solve a few times."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from voxloom.config import require
from voxloom.geometry.rigid import fit_rigid, transform_points
from voxloom.ops.farthest import farthest_points
from voxloom.register.sarnet.layers import AXES, gather, range_and_height
from voxloom.register.sarnet.matcher import Matcher
from voxloom.register.sarnet.randla import FEATURES, RandLANet


@dataclass(frozen=True, kw_only=True)
class NetworkSettings:
    """The defaults are the published size."""

    stages: tuple[int, ...] = (16, 64, 128, 256)
    """The widths of RandLA-Net."""
    blocks: tuple[int, ...] = (32, 64, 128, 256)
    """The widths of each iteration's feature blocks."""
    width: int = 512
    """The length of the features that are matched."""
    neighbours: int = 20
    keypoints: int = 1024
    iterations: int = 2
    repeats: int = 0
    """How many more times the last iteration runs, outside training."""
    level: bool = False
    """Label points by their range and height about the cloud's dominant plane, which no motion changes, and give the
    matching those and the labelling's features too. The paper gives both branches xyz alone."""
    reach: float = 0.0
    """If positive, the second iteration prefers partners within about this many metres, and each later one within
    half as many as the last. The paper has no such term."""
    dropout: float = 0.5
    momentum: float = 0.99
    """The weight of the newest batch in RandLA-Net's running statistics."""

    def __post_init__(self) -> None:
        require(bool(self.stages) and all(w > 0 and w % 2 == 0 for w in self.stages), "stages must be even widths.")
        require(bool(self.blocks) and min(self.blocks) > 0, "blocks must be positive widths.")
        require(self.width > 0 and self.width % 4 == 0, "width must be a positive multiple of 4.")
        require(self.neighbours > 0 and self.iterations > 0, "neighbours and iterations must be at least 1.")
        require(self.keypoints >= 4, "keypoints must be at least 4.")
        require(self.reach >= 0 and self.repeats >= 0, "reach and repeats cannot be negative.")
        require(0 <= self.dropout < 1 and 0 < self.momentum <= 1, "dropout and momentum are shares from 0 to 1.")


class Output(NamedTuple):
    poses: list[Tensor]
    """Each iteration's (B, 4, 4) `target_from_source`."""
    logits: Tensor
    """(2B, N, classes), of the sources and then of the targets."""
    keypoints: Tensor
    """(2B, K, 3), likewise."""
    scores: list[Tensor]
    """Each iteration's (B, K, K) logits of partners."""


class SARNet(nn.Module):
    movable: Tensor

    def __init__(self, settings: NetworkSettings, movable: Sequence[bool]) -> None:
        super().__init__()
        s, classes = settings, len(movable)
        self.keypoints, self.repeats, self.level = s.keypoints, s.repeats, s.level
        axes, cues = (AXES, AXES + FEATURES) if s.level else (3, 0)
        self.segmentation = RandLANet(axes, s.stages, s.neighbours, classes, s.dropout, s.momentum)
        reaches = [s.reach * 0.5 ** (index - 1) if index else 0.0 for index in range(s.iterations)]
        self.matchers = nn.ModuleList(Matcher(cues, s.blocks, s.width, s.neighbours, classes, each) for each in reaches)
        self.log_scales = nn.Parameter(torch.empty(2).uniform_(0.2, 1.0).log())
        """The logarithms of the learned scales of the registration loss and of the segmentation loss."""
        self.register_buffer("movable", torch.tensor(list(movable)), persistent=False)

    def forward(self, source: Tensor, target: Tensor, labels: Tensor | None = None) -> Output:
        """Register (B, N, 3) clouds whose points are in random order.

        With (2B, N) `labels`, of the sources and then of the targets, they choose the keypoints and restrict the
        matches. Without, keypoints are spread evenly and take the predicted classes.
        """
        xyz = torch.cat([source, target])
        with torch.autocast(xyz.device.type, enabled=False):
            places = range_and_height(xyz) if self.level else xyz
        logits, features = self.segmentation(xyz, places)
        weights = torch.ones_like(xyz[..., 0]) if labels is None else self.keypoint_weights(labels)
        rows = farthest_points(xyz, weights, self.keypoints)
        keypoints, classes = gather(xyz, rows), (logits.argmax(dim=-1) if labels is None else labels).gather(1, rows)
        cues = gather(torch.cat([places, features], dim=-1), rows) if self.level else keypoints[..., :0]
        ours, theirs = keypoints.chunk(2)
        moved, poses, scores = ours, [], []
        for matcher in [*self.matchers, *[self.matchers[-1]] * (0 if self.training else self.repeats)]:
            matches = matcher(moved, theirs, classes, cues)
            with torch.autocast(xyz.device.type, enabled=False):
                poses.append(fit_rigid(ours, matches.partners, matches.confidence))
                moved = transform_points(poses[-1].detach(), ours)
            scores.append(matches.scores)
        return Output(poses, logits, keypoints, scores)

    def keypoint_weights(self, labels: Tensor) -> Tensor:
        """(2B, N) the size of each point's class, or 0 if it is movable or absent from the other cloud."""
        counts = torch.zeros(len(labels), len(self.movable), device=labels.device)
        counts.scatter_add_(1, labels, torch.ones_like(labels, dtype=counts.dtype))
        eligible = (counts.roll(len(labels) // 2, dims=0) > 0) & ~self.movable
        weights = (counts * eligible).gather(1, labels)
        return weights.where(weights.any(dim=1, keepdim=True), 1.0)
