"""RandLA-Net (Hu et al., 2020), the branch that labels points."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from voxloom.ops.neighbours.function import nearest
from voxloom.register.sarnet.layers import Dense, gather

_STEM, _DECIMATION = 8, 4


class _Aggregation(nn.Module):
    """Encode where each neighbour is, append its feature, and pool with learned scores."""

    def __init__(self, width: int, outputs: int) -> None:
        super().__init__()
        self.encode, self.score = Dense(10, width), nn.Linear(2 * width, 2 * width, bias=False)
        self.mix = Dense(2 * width, outputs)

    def forward(self, features: Tensor, geometry: Tensor, neighbours: Tensor) -> Tensor:
        edges = torch.cat([self.encode(geometry), gather(features, neighbours)], dim=-1)
        return self.mix((self.score(edges).softmax(dim=2) * edges).sum(dim=2))


class _Stage(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.enter, self.leave = nn.Linear(inputs, width // 2), nn.Linear(width, 2 * width)
        self.rounds = nn.ModuleList(_Aggregation(width // 2, outputs) for outputs in (width // 2, width))
        self.shortcut = Dense(inputs, 2 * width, 1.0)

    def forward(self, features: Tensor, xyz: Tensor, neighbours: Tensor) -> Tensor:
        others = gather(xyz, neighbours)
        centres = xyz[:, :, None].expand_as(others)
        offsets = centres - others
        geometry = torch.cat([centres, others, offsets, offsets.norm(dim=-1, keepdim=True)], dim=-1)
        inner = nn.functional.leaky_relu(self.enter(features), 0.2)
        for aggregate in self.rounds:
            inner = aggregate(inner, geometry, neighbours)
        return nn.functional.leaky_relu(self.leave(inner) + self.shortcut(features))


class RandLANet(nn.Module):
    """From (B, N, 3) points in random order, so that a prefix is a random sample, to (B, N, classes) logits."""

    def __init__(self, widths: Sequence[int], neighbours: int, classes: int, dropout: float, momentum: float) -> None:
        super().__init__()
        self.neighbours, self.stem = neighbours, Dense(3, _STEM, 0.2)
        channels = [_STEM, *(2 * width for width in widths)]
        self.encoder = nn.ModuleList(_Stage(*sizes) for sizes in zip(channels, widths, strict=False))
        self.middle = nn.Sequential(nn.Linear(channels[-1], channels[-1]), nn.ReLU())
        self.decoder = nn.ModuleList(
            Dense(2 * channels[level + 1], channels[level]) for level in reversed(range(len(widths)))
        )
        self.head = nn.Sequential(Dense(_STEM, 64), Dense(64, 32), nn.Dropout(dropout))
        self.classifier = nn.Linear(32, classes)
        for module in self.modules():
            if isinstance(module, nn.BatchNorm1d):
                module.eps, module.momentum = 1e-6, momentum

    def forward(self, xyz: Tensor) -> Tensor:
        features, skips = self.stem(xyz), []
        for stage in self.encoder:
            features = stage(features, xyz, _nearest_rows(xyz, xyz, self.neighbours))
            kept = max(1, xyz.shape[1] // _DECIMATION)
            skips.append((features, _nearest_rows(xyz[:, :kept], xyz, 1)[..., 0]))
            xyz, features = xyz[:, :kept], features[:, :kept]
        features = self.middle(features)
        for layer, (skip, parents) in zip(self.decoder, reversed(skips), strict=True):
            features = layer(torch.cat([gather(features, parents), skip], dim=-1))
        return self.classifier(self.head(features))


def _nearest_rows(points: Tensor, queries: Tensor, k: int) -> Tensor:
    return torch.stack([nearest(*clouds, min(k, points.shape[1]))[1] for clouds in zip(points, queries, strict=True)])
