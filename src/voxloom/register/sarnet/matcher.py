"""One iteration of SARNet: features of both clouds' keypoints, soft matches within classes, and their confidence."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn

from voxloom.register.sarnet.layers import TYPICAL_RANGE, Dense, gather

_SLOPE, _HEADS, _FORBIDDEN = 0.01, 4, -1e10


class Matches(NamedTuple):
    scores: Tensor
    """(B, K, K) logits of each source keypoint's partner."""
    partners: Tensor
    """(B, K, 3) in the target's frame."""
    confidence: Tensor
    """(B, K) in 0..1."""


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

    def __init__(
        self, cues: int, widths: Sequence[int], width: int, neighbours: int, classes: int, reach: float
    ) -> None:
        super().__init__()
        self.classes, self.reach, self.stem = classes, reach, Dense(3 + cues, widths[0])
        self.blocks = nn.ModuleList(_Block(*sizes, neighbours) for sizes in pairwise([widths[0], *widths]))
        self.embed = nn.Sequential(Dense(widths[0] + sum(widths), width), nn.Linear(width, width))
        self.cross = _CrossAttention(width)
        self.with_class = nn.Sequential(Dense(width + classes, width), nn.Linear(width, width))
        self.confidence = nn.Sequential(
            Dense(2 * width + bool(reach), 2 * width), Dense(2 * width, width), nn.Linear(width, 1)
        )
        self.log_pull = nn.Parameter(torch.zeros(())) if reach else None

    def forward(self, source: Tensor, target: Tensor, labels: Tensor, cues: Tensor) -> Matches:
        """Match (B, K, 3) keypoints. (2B, K) `labels` and (2B, K, cues) are of the sources, then of the targets."""
        levels = [self.stem(torch.cat([torch.cat([source, target]) / TYPICAL_RANGE, cues], dim=-1))]
        for block in self.blocks:
            levels.append(block(levels[-1]))
        ours, theirs = self.embed(torch.cat(levels, dim=-1)).chunk(2)
        ours = self.cross(ours, theirs)
        features = torch.cat([ours, self.cross(theirs, ours)])
        one_hot = nn.functional.one_hot(labels, self.classes).to(features)
        ours, theirs = self.with_class(torch.cat([features, one_hot], dim=-1)).float().chunk(2)
        allowed = labels[: len(source), :, None] == labels[len(source) :, None]
        with torch.autocast(source.device.type, enabled=False):
            scores = ours @ theirs.mT / math.sqrt(ours.shape[-1])
            if self.log_pull is not None:
                scores = scores - self.log_pull.exp() * (torch.cdist(source, target) / self.reach) ** 2
            scores = scores.masked_fill(~allowed, _FORBIDDEN)
            # Shares far below rounding are flushed, because denormal numbers slow a CPU down many times.
            shares = nn.functional.threshold(scores.softmax(dim=-1), 1e-12, 0.0)
            partners, evidence = shares @ target, [ours, shares @ theirs]
            if self.reach:
                evidence.append(((partners.detach() - source).norm(dim=-1, keepdim=True) / self.reach).log1p())
        confidence = self.confidence(torch.cat(evidence, dim=-1))[..., 0].float().sigmoid()
        return Matches(scores, partners, confidence * allowed.any(dim=-1))
