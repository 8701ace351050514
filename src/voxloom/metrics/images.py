"""How near pictures are to one another, in pairs and as sets. Pictures are (B, C, H, W) values in 0..1."""

import math

import torch
from torch import Tensor
from torch.nn import functional


def masked_l1(first: Tensor, second: Tensor, weights: Tensor) -> Tensor:
    """(B,) mean absolute differences, with pixels weighed by (B, 1, H, W) `weights`."""
    error = ((first - second).abs() * weights).mean(dim=(1, 2, 3))
    return error / weights.mean(dim=(1, 2, 3)).clamp(min=1e-8)


def ssim(first: Tensor, second: Tensor) -> Tensor:
    """(B,) structural similarities (Wang et al., 2004), with a Gaussian window of 1.5 pixels."""
    reach = min(5, (min(first.shape[2:]) - 1) // 2)
    window = (-torch.arange(-reach, reach + 1).to(first).square() / (2 * 1.5**2)).softmax(dim=0)

    def local_mean(values: Tensor) -> Tensor:
        planes = values.flatten(0, 1)[:, None]
        planes = functional.conv2d(functional.conv2d(planes, window.view(1, 1, -1, 1)), window.view(1, 1, 1, -1))
        return planes.reshape(len(values), -1)

    a, b = local_mean(first), local_mean(second)
    covariance = local_mean(first * second) - a * b
    variances = local_mean(first.square() + second.square()) - a.square() - b.square()
    brightness = (2 * a * b + 0.01**2) / (a.square() + b.square() + 0.01**2)
    return (brightness * (2 * covariance + 0.03**2) / (variances + 0.03**2)).mean(dim=1)


def frechet_distance(first: Tensor, second: Tensor) -> float:
    """The Fréchet distance |m1 - m2|^2 + tr(C1 + C2 - 2 (C1 C2)^1/2) of (N, D) and (M, D) features.

    It is NaN with fewer than two of either, and biased upwards on small sets: compare only equal counts.
    """
    if min(len(first), len(second)) < 2:
        return math.nan
    sets = first.double().cpu(), second.double().cpu()
    # With C = R^T R, the trace of the root is the sum of the singular values of R1 R2^T, even where C is singular.
    a, b = (torch.linalg.qr((x - x.mean(dim=0)) / math.sqrt(len(x) - 1), mode="r").R for x in sets)
    means = (sets[0].mean(dim=0) - sets[1].mean(dim=0)).square().sum()
    return max(0.0, float(means + a.square().sum() + b.square().sum() - 2 * torch.linalg.svdvals(a @ b.T).sum()))


def precision_and_recall(generated: Tensor, real: Tensor, neighbours: int = 3) -> tuple[float, float]:
    """The share of (N, D) generated features that lie among (M, D) real ones, and the reverse.

    A set covers a ball around each member, out to its third neighbour (Kynkäänniemi et al., 2019). Both are NaN
    where either set is too small to have one.
    """
    if min(len(generated), len(real)) <= neighbours:
        return math.nan, math.nan

    def covered(queries: Tensor, members: Tensor) -> float:
        radii = torch.cdist(members, members).kthvalue(neighbours + 1, dim=1).values
        return float((torch.cdist(queries, members) <= radii).any(dim=1).double().mean())

    generated, real = generated.double().cpu(), real.double().cpu()
    return covered(generated, real), covered(real, generated)
