"""Batch normalisation in plain PyTorch."""

import torch
from torch import Tensor


def normalize(rows: Tensor, weight: Tensor, bias: Tensor, residual: Tensor | None, eps: float, relu: bool) -> Tensor:
    """Normalise (N, C) rows by their own statistics, add the residual, and apply a ReLU if asked to."""
    out = torch.nn.functional.batch_norm(rows, None, None, weight, bias, True, 0.0, eps)
    out = out if residual is None else out + residual
    return out.relu() if relu else out
