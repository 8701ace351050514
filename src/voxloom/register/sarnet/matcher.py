"""One iteration of SARNet: features of both clouds' keypoints, soft matches within classes, and their confidence."""

import math
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn

from voxloom.register.sarnet.layers import TYPICAL_RANGE, Dense, gather
from voxloom.register.sarnet.settings import NetworkSettings

_SLOPE, _HEADS, _FORBIDDEN = 0.01, 4, -1e10


class Matches(NamedTuple):
    scores: Tensor
    """(B, K, K) logits of each source keypoint's partner."""
    unmatched: Tensor | None
    """(2B, K) for each keypoint of the sources and then of the targets, the logit of having no partner."""
    partners: Tensor
    """(B, K, 3) in the target's frame."""
    confidence: Tensor
    """(B, K) in 0..1."""

    def log_shares(self) -> Tensor:
        """(2B, K, K + 1) each keypoint's log-probability of each of the other cloud's, and last of none."""
        both = torch.cat([self.scores, self.scores.mT])
        none = torch.full_like(both[..., 0], _FORBIDDEN) if self.unmatched is None else self.unmatched
        return torch.cat([both, none[..., None]], dim=-1).log_softmax(dim=-1)

    def likelihood(self) -> Tensor:
        """(B, K, K) the probability that two keypoints choose each other."""
        forth, back = self.log_shares()[..., :-1].chunk(2)
        return (forth + back.mT).clamp(min=-60).exp()


class _Block(nn.Module):
    """An edge convolution among neighbours in feature space, beside self-attention over the whole cloud."""

    def __init__(self, inputs: int, outputs: int, neighbours: int) -> None:
        super().__init__()
        self.neighbours, self.edge = neighbours, Dense(2 * inputs + 1, outputs, _SLOPE)
        self.attend, self.attended = nn.Linear(inputs, 3 * inputs), Dense(inputs, outputs, _SLOPE)
        self.fuse = Dense(2 * outputs, outputs, _SLOPE)

    def forward(self, features: Tensor) -> Tensor:
        with torch.no_grad():
            closeness = 2 * features @ features.mT - features.square().sum(dim=-1)[:, None]
            rows = closeness.topk(min(self.neighbours, features.shape[1]), sorted=False).indices
        gaps = (gather(features, rows) - features[:, :, None]).norm(dim=-1, keepdim=True)
        # The linear map of (f_i, f_j, gap), applied to each point once instead of to each edge.
        own, other, gap = self.edge.linear.weight.T.split(features.shape[-1])
        edges = (features @ own)[:, :, None] + gather(features @ other, rows) + gaps * gap[0]
        message = nn.functional.scaled_dot_product_attention(*self.attend(features)[:, None].chunk(3, dim=-1))[:, 0]
        return self.fuse(torch.cat([self.edge.finish(edges).max(dim=2).values, self.attended(message)], dim=-1))


class _CrossAttention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.attention = nn.MultiheadAttention(width, _HEADS, batch_first=True)
        self.widen, self.narrow = nn.Linear(2 * width, 2 * width), nn.Linear(2 * width, width)
        nn.init.zeros_(self.narrow.bias)

    def forward(self, features: Tensor, others: Tensor) -> Tensor:
        message, _ = self.attention(features, others, others, need_weights=False)
        hidden = self.widen(torch.cat([features, message], dim=-1))
        return features + self.narrow(nn.functional.instance_norm(hidden.mT).mT.relu())


class Matcher(nn.Module):
    """With a `reach` in metres, scores also fall with distance, at a learned rate, and confidence sees it too."""

    def __init__(self, settings: NetworkSettings, cues: int, classes: int, reach: float) -> None:
        super().__init__()
        widths, width, neighbours = settings.blocks, settings.width, settings.neighbours
        self.classes, self.reach, self.sees_xyz = classes, reach, not settings.invariant
        self.stem = Dense(3 * self.sees_xyz + cues, widths[0])
        self.blocks = nn.ModuleList(_Block(*sizes, neighbours) for sizes in pairwise([widths[0], *widths]))
        self.embed = nn.Sequential(Dense(widths[0] + sum(widths), width), nn.Linear(width, width))
        self.cross = _CrossAttention(width)
        self.with_class = nn.Sequential(Dense(width + classes, width), nn.Linear(width, width))
        self.confidence = None  # A consensus weighs the matches itself.
        if not settings.consensus:
            self.confidence = nn.Sequential(
                Dense(2 * width + bool(reach), 2 * width), Dense(2 * width, width), nn.Linear(width, 1)
            )
        self.log_pull = nn.Parameter(torch.zeros(())) if reach else None
        self.unmatched = nn.Linear(width, 1) if settings.no_match else None
        self.class_cost = None if settings.within_classes else nn.Parameter(torch.ones(()))

    def forward(self, source: Tensor, target: Tensor, labels: Tensor, cues: Tensor) -> Matches:
        """Match (B, K, 3) keypoints. (2B, K) `labels` and (2B, K, cues) are of the sources, then of the targets."""
        if self.sees_xyz:
            cues = torch.cat([torch.cat([source, target]) / TYPICAL_RANGE, cues], dim=-1)
        levels = [self.stem(cues)]
        for block in self.blocks:
            levels.append(block(levels[-1]))
        ours, theirs = self.embed(torch.cat(levels, dim=-1)).chunk(2)
        ours = self.cross(ours, theirs)
        features = torch.cat([ours, self.cross(theirs, ours)])
        one_hot = nn.functional.one_hot(labels, self.classes).to(features)
        features = self.with_class(torch.cat([features, one_hot], dim=-1)).float()
        with torch.autocast(source.device.type, enabled=False):
            return self._match(source, target, labels, features)

    def _match(self, source: Tensor, target: Tensor, labels: Tensor, features: Tensor) -> Matches:
        # Score every pair of keypoints.
        ours, theirs = features.chunk(2)
        scores = ours @ theirs.mT / math.sqrt(ours.shape[-1])
        if self.log_pull is not None:
            scores = scores - self.log_pull.exp() * (torch.cdist(source, target) / self.reach) ** 2
        unlike = labels[: len(source), :, None] != labels[len(source) :, None]
        if self.class_cost is None:
            scores, has_partner = scores.masked_fill(unlike, _FORBIDDEN), (~unlike).any(dim=-1).float()
        else:
            scores, has_partner = scores - self.class_cost * unlike, torch.ones_like(scores[..., 0])
        unmatched = None
        if self.unmatched is not None:
            unmatched = self.unmatched(features)[..., 0] + math.log(scores.shape[-1])
            has_partner = (scores.logsumexp(dim=-1) - unmatched[: len(source)]).sigmoid()

        # Shares far below rounding are flushed, because denormal numbers slow a CPU down many times.
        shares = nn.functional.threshold(scores.softmax(dim=-1), 1e-12, 0.0)
        partners = shares @ target
        if self.confidence is None:
            return Matches(scores, unmatched, partners, has_partner)
        evidence = [ours, shares @ theirs]
        if self.reach:
            evidence.append(((partners.detach() - source).norm(dim=-1, keepdim=True) / self.reach).log1p())
        confidence = self.confidence(torch.cat(evidence, dim=-1))[..., 0].sigmoid()
        return Matches(scores, unmatched, partners, confidence * has_partner)
