"""Small layers on channels-last features, which both of SARNet's branches use."""

import torch
from torch import Tensor, nn


class Dense(nn.Module):
    """Linear, batch normalisation and a leaky ReLU on the last axis. A slope of 0 is ReLU, and 1 is no activation."""

    def __init__(self, inputs: int, outputs: int, slope: float = 0.0) -> None:
        super().__init__()
        self.linear, self.norm, self.slope = nn.Linear(inputs, outputs, bias=False), nn.BatchNorm1d(outputs), slope

    def forward(self, features: Tensor) -> Tensor:
        return self.finish(self.linear(features))

    def finish(self, mapped: Tensor) -> Tensor:
        """The rest of the layer, for a caller that has applied `linear` in a cheaper way."""
        normal = self.norm(mapped.flatten(0, -2))
        return (normal if self.slope == 1 else nn.functional.leaky_relu_(normal, self.slope)).view(mapped.shape)


def gather(features: Tensor, rows: Tensor) -> Tensor:
    """(B, ..., C): the (B, ...) rows of each cloud's (B, N, C) features."""
    offsets = torch.arange(len(rows), device=rows.device) * features.shape[1]
    flat = (rows.flatten(1) + offsets[:, None]).flatten()
    return features.flatten(0, 1).index_select(0, flat).view(*rows.shape, -1)
