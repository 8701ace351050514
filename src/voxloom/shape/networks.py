"""Feature grids with a small network on top, over the cube [-1, 1]^3."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from voxloom.config import require
from voxloom.ops.hash_grid import encode, expand, head, plane_levels, volume_levels
from voxloom.shape.support import Support

_MOST_WEIGHTS = 2**28
_USUAL = {"hash": (None, 2, 64, 1), "dense": (128, 2, 64, 1), "triplane": (128, 32, 128, 3)}
"""Each encoding's resolution, features, width and depth."""


@dataclass(frozen=True, kw_only=True)
class NetworkSettings:
    """The defaults are the published hash grid's. What is left as None suits the encoding."""

    encoding: Literal["hash", "dense", "triplane"] = "hash"
    levels: int = 16
    """Grids, in geometric progression from `coarsest` to the finest."""
    coarsest: int = 16
    finest: int = 2048
    """Cells along a side of the finest hashed grid."""
    resolution: int | None = None
    """Cells along the finest dense grid, or corners along a plane."""
    table_bits: int = 19
    """A hashed grid has 2 to this power entries."""
    features: int | None = None
    width: int | None = None
    depth: int | None = None
    """Hidden layers."""

    def __post_init__(self) -> None:
        for name in ("levels", "coarsest", "finest", "resolution", "table_bits", "features", "width", "depth"):
            value, least = getattr(self, name), 2 if name == "resolution" else 1
            require(value is None or least <= value <= 2**16, f"{name} must be from {least} to 65536, not {value}.")


class GridNetwork(nn.Module):
    """From (N, 3) points in the cube to (N,) signed distances. It can be differentiated any number of times."""

    def __init__(self, settings: NetworkSettings) -> None:
        super().__init__()
        resolution, features, width, depth = _USUAL[settings.encoding]
        resolution, features = settings.resolution or resolution or 0, settings.features or features
        self.planes = settings.encoding == "triplane"
        if self.planes:
            self.levels, rows = plane_levels(resolution)
        else:
            finest, bits = (settings.finest, settings.table_bits) if settings.encoding == "hash" else (resolution, None)
            cells = np.geomspace(finest, min(settings.coarsest, finest), settings.levels).round().astype(int)
            self.levels, rows = volume_levels(cells[::-1].tolist(), bits)
        require(rows * features <= _MOST_WEIGHTS, f"These grids need {rows * features:,} weights. Make them coarser.")
        table = torch.empty(rows, features)
        self.table = nn.Parameter(table.normal_(0, 1e-3) if self.planes else table.uniform_(-1e-4, 1e-4))
        inputs = features if self.planes else features * len(self.levels)
        widths = [inputs, *[settings.width or width] * (settings.depth or depth), 1]
        self.layers = nn.ModuleList(nn.Linear(a, b, bias=self.planes) for a, b in pairwise(widths))
        self.support: Support | None = None
        """The points of the scan that it is fitted to, if it is fitted to no mesh."""

    def forward(self, points: Tensor) -> Tensor:
        features = self._merged(encode(self.table, (points + 1) / 2, self.levels))
        with _full_precision(points):
            return self._head(features)

    def with_gradient(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Distances and their (N, 3) gradients, both differentiable by the weights, from one look-up."""
        terms = self._merged(expand(self.table, (points + 1) / 2, self.levels, 4))
        with _full_precision(points):
            # Without biases, the head's value is its slope times its input.
            products = (self._slope(terms[0]) * terms.mT).sum(dim=1)
            return self._head(terms[0]) if self.planes else products[0], products[1:].T / 2

    def total_variation(self) -> Tensor:
        """The mean absolute difference between neighbouring features of the three planes."""
        side = int(self.levels[0, 0]) + 1
        planes = self.table.view(3, side, side, -1)
        return planes.diff(dim=1).abs().mean() + planes.diff(dim=2).abs().mean()

    def _merged(self, features: Tensor) -> Tensor:
        return features.unflatten(-1, (3, -1)).sum(dim=-2) if self.planes else features

    def _head(self, hidden: Tensor) -> Tensor:
        *inner, last = self.layers
        if len(inner) == 1 and not self.planes:
            return head(hidden, *self.layers.parameters())
        for layer in inner:
            hidden = layer(hidden).relu_()
        return last(hidden).squeeze(1)

    def _slope(self, features: Tensor) -> Tensor:
        """(F, N) derivatives of the head, which depend on its (N, F) input only through which units are on."""
        *inner, last = self.layers
        with torch.no_grad():
            outputs = [inner[0](features)]
            for layer in inner[1:]:
                outputs.append(layer(outputs[-1].relu()))
        gates = [output.gt_(0).T for output in outputs]
        weights = [layer.get_parameter("weight").T for layer in inner]
        slope = (weights.pop() * last.get_parameter("weight")) @ gates.pop()
        while weights:
            slope = weights.pop() @ (slope * gates.pop())
        return slope


def _full_precision(points: Tensor) -> torch.autocast:
    """Distances need more digits than 16 bits have."""
    return torch.autocast(points.device.type, enabled=False)
