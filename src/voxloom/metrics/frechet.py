"""The Fréchet distance between Gaussians fitted to two sets of features."""

import math

import torch
from torch import Tensor


def frechet_distance(first: Tensor, second: Tensor) -> float:
    """|m1 - m2|^2 + tr(C1 + C2 - 2 (C1 C2)^1/2) for (N, D) and (M, D) features; NaN with fewer than two of either.

    It is biased upwards on small sets, so compare only figures from equal counts.
    """
    if min(len(first), len(second)) < 2:
        return math.nan
    sets = first.double().cpu(), second.double().cpu()
    # With C = R^T R, the trace of the root is the sum of the singular values of R1 R2^T, even where C is singular.
    a, b = (torch.linalg.qr((x - x.mean(dim=0)) / math.sqrt(len(x) - 1), mode="r").R for x in sets)
    means = (sets[0].mean(dim=0) - sets[1].mean(dim=0)).square().sum()
    return max(0.0, float(means + a.square().sum() + b.square().sum() - 2 * torch.linalg.svdvals(a @ b.T).sum()))
