"""RandLA-Net (Hu et al., 2020), the branch that labels points."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from voxloom.ops.spatial import nearest
from voxloom.register.sarnet.layers import Dense, gather

FEATURES = 32
_STEM, _DECIMATION = 8, 4


class _Aggregation(nn.Module):
    """Encode where each neighbour is, append its feature, and pool with learned scores."""

    def __init__(self, axes: int, width: int, outputs: int) -> None:
        super().__init__()
        self.encode, self.score = Dense(3 * axes + 1, width), nn.Linear(2 * width, 2 * width, bias=False)
        self.mix = Dense(2 * width, outputs)

    def forward(self, features: Tensor, geometry: Tensor, neighbours: Tensor) -> Tensor:
        edges = torch.cat([self.encode(geometry), gather(features, neighbours)], dim=-1)
        return self.mix((self.score(edges).softmax(dim=2) * edges).sum(dim=2))


class _Stage(nn.Module):
    def __init__(self, axes: int, neighbours: int, inputs: int, width: int) -> None:
        super().__init__()
        self.neighbours = neighbours
        self.enter, self.leave = nn.Linear(inputs, width // 2), nn.Linear(width, 2 * width)
        self.rounds = nn.ModuleList(_Aggregation(axes, width // 2, outputs) for outputs in (width // 2, width))
        self.shortcut = Dense(inputs, 2 * width, 1.0)

    def forward(self, features: Tensor, xyz: Tensor, places: Tensor) -> Tensor:
        distances, neighbours = _nearest(xyz, xyz, self.neighbours)
        others = gather(places, neighbours)
        centres = places[:, :, None].expand_as(others)
        geometry = torch.cat([centres, others, centres - others, distances[..., None]], dim=-1)
        inner = nn.functional.leaky_relu(self.enter(features), 0.2)
        for aggregate in self.rounds:
            inner = aggregate(inner, geometry, neighbours)
        return nn.functional.leaky_relu(self.leave(inner) + self.shortcut(features))


class RandLANet(nn.Module):
    def __init__(
        self, axes: int, widths: Sequence[int], neighbours: int, classes: int, dropout: float, momentum: float
    ) -> None:
        super().__init__()
        self.stem = Dense(axes, _STEM, 0.2)
        channels = [_STEM, *(2 * width for width in widths)]
        self.encoder = nn.ModuleList(_Stage(axes, neighbours, *sizes) for sizes in zip(channels, widths, strict=False))
        self.middle = nn.Sequential(nn.Linear(channels[-1], channels[-1]), nn.ReLU())
        self.decoder = nn.ModuleList(
            Dense(2 * channels[level + 1], channels[level]) for level in reversed(range(len(widths)))
        )
        self.head = nn.Sequential(Dense(_STEM, 64), Dense(64, FEATURES))
        self.dropout, self.classifier = nn.Dropout(dropout), nn.Linear(FEATURES, classes)
        for module in self.modules():
            if isinstance(module, nn.BatchNorm1d):
                module.eps, module.momentum = 1e-6, momentum

    def forward(self, xyz: Tensor, places: Tensor) -> tuple[Tensor, Tensor]:
        """(B, N, classes) logits, and the (B, N, FEATURES) that they come from.

        Args:
            xyz: (B, N, 3) points in random order, so that a prefix is a random sample.
            places: (B, N, axes) the coordinates that the layers see.
        """
        features, skips = self.stem(places), []
        for stage in self.encoder:
            features = stage(features, xyz, places)
            kept = max(1, xyz.shape[1] // _DECIMATION)
            skips.append((features, _nearest(xyz[:, :kept], xyz, 1)[1][..., 0]))
            xyz, places, features = xyz[:, :kept], places[:, :kept], features[:, :kept]
        features = self.middle(features)
        for layer, (skip, parents) in zip(self.decoder, reversed(skips), strict=True):
            features = layer(torch.cat([gather(features, parents), skip], dim=-1))
        features = self.head(features)
        return self.classifier(self.dropout(features)), features


def _nearest(points: Tensor, queries: Tensor, k: int) -> tuple[Tensor, Tensor]:
    found = [nearest(*clouds, min(k, points.shape[1])) for clouds in zip(points, queries, strict=True)]
    return torch.stack([distances for distances, _ in found]), torch.stack([rows for _, rows in found])
