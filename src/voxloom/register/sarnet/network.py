"""The whole network: label both clouds, pick keypoints, then match and solve a few times."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from voxloom.geometry.rigid import fit_rigid, transform_points
from voxloom.ops.farthest import farthest_points
from voxloom.register.sarnet.consensus import consensus_pose
from voxloom.register.sarnet.cues import CUES, describe_points
from voxloom.register.sarnet.layers import AXES, gather, range_and_height
from voxloom.register.sarnet.matcher import Matcher, Matches
from voxloom.register.sarnet.randla import FEATURES, RandLANet
from voxloom.register.sarnet.settings import NetworkSettings
from voxloom.register.sarnet.surroundings import Surroundings

_MATCHES, _TRAINING_MATCHES = 1024, 128
"""How many matches a consensus weighs. No gradient passes through it, so training takes fewer."""


class Output(NamedTuple):
    poses: list[Tensor]
    """Each iteration's (B, 4, 4) `target_from_source`."""
    logits: Tensor
    """(2B, M, classes), of the sources and then of the targets."""
    rows: Tensor
    """(2B, M) the points that were labelled: all, unless the network is invariant."""
    keypoints: Tensor
    """(2B, K, 3), likewise."""
    matches: list[Matches]
    """Each iteration's."""


class SARNet(nn.Module):
    movable: Tensor

    def __init__(self, settings: NetworkSettings, movable: Sequence[bool]) -> None:
        super().__init__()
        s, classes = settings, len(movable)
        self.settings, self.surroundings = s, None
        axes, cues = (AXES, AXES + FEATURES) if s.level else (3, 0)
        if s.invariant:
            self.surroundings = Surroundings(CUES + FEATURES, s.width)
            axes, cues = CUES, CUES + FEATURES + 2 * s.width
        self.segmentation = RandLANet(axes, s.stages, s.neighbours, classes, s.dropout, s.momentum)
        reaches = [s.reach * 0.5 ** (index - 1) if index else 0.0 for index in range(s.iterations)]
        self.matchers = nn.ModuleList(Matcher(s, cues, classes, each) for each in reaches)
        self.log_scales = nn.Parameter(torch.empty(2).uniform_(0.2, 1.0).log())
        """The logarithms of the learned scales of the registration loss and of the segmentation loss."""
        self.register_buffer("movable", torch.tensor(list(movable)), persistent=False)

    def forward(self, source: Tensor, target: Tensor, labels: Tensor | None = None) -> Output:
        """Register (B, N, 3) clouds whose points are in random order.

        With (2B, N) `labels`, of the sources and then of the targets, those choose the keypoints and guide the
        matches. Without, the predicted classes do.
        """
        xyz, settings = torch.cat([source, target]), self.settings

        # Label the points.
        rows, places = torch.arange(xyz.shape[1], device=xyz.device).expand(xyz.shape[:2]), xyz
        if settings.invariant:
            described = describe_points(xyz)
            rows, places, xyz = described.rows, described.cues, gather(xyz, described.rows)
        elif settings.level:
            with torch.autocast(xyz.device.type, enabled=False):
                places = range_and_height(xyz)
        logits, features = self.segmentation(xyz, places)
        classes = logits.argmax(dim=-1) if labels is None else labels.gather(1, rows)

        # Pick keypoints, and gather what the matching may know about them.
        by_class = labels is not None or settings.sampling == "class"
        weights = self.keypoint_weights(classes) if by_class else torch.ones_like(xyz[..., 0])
        chosen = farthest_points(xyz, weights, settings.keypoints)
        features = torch.cat([places, features], dim=-1) if settings.level or settings.invariant else xyz[..., :0]
        keypoints, classes, cues = gather(xyz, chosen), classes.gather(1, chosen), gather(features, chosen)
        if self.surroundings is not None:
            centres = gather(described.plan, rows.gather(1, chosen))
            cues = torch.cat([cues, self.surroundings(described, features, centres)], dim=-1)

        # Match and solve, each time from the last pose.
        ours, theirs = keypoints.chunk(2)
        moved, poses, matches = ours, [], []
        for matcher in [*self.matchers, *[self.matchers[-1]] * (0 if self.training else settings.repeats)]:
            matches.append(matcher(moved, theirs, classes, cues))
            with torch.autocast(xyz.device.type, enabled=False):
                poses.append(self._solve(ours, theirs, matches[-1]))
                moved = transform_points(poses[-1].detach(), ours)
        return Output(poses, logits, rows, keypoints, matches)

    def _solve(self, source: Tensor, target: Tensor, matches: Matches) -> Tensor:
        if not self.settings.consensus:
            return fit_rigid(source, matches.partners, matches.confidence)
        with torch.no_grad():
            count = _TRAINING_MATCHES if self.training else _MATCHES
            return consensus_pose(source, target, matches.likelihood(), count, self.settings.consensus)

    def keypoint_weights(self, labels: Tensor) -> Tensor:
        """(2B, N) a power of the size of each point's class, or 0 if it is movable or absent from the other cloud."""
        counts = torch.zeros(len(labels), len(self.movable), device=labels.device)
        counts.scatter_add_(1, labels, torch.ones_like(labels, dtype=counts.dtype))
        eligible = (counts.roll(len(labels) // 2, dims=0) > 0) & ~self.movable
        weights = (counts.clamp(min=1) ** self.settings.class_power * eligible).gather(1, labels)
        return weights.where(weights.any(dim=1, keepdim=True), 1.0)
