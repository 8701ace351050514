"""How near pictures are to one another. All take (B, C, H, W) values in 0..1, and give (B,) scores."""

import torch
from torch import Tensor
from torch.nn import functional


def masked_l1(first: Tensor, second: Tensor, weights: Tensor) -> Tensor:
    """The mean absolute difference, with pixels weighed by (B, 1, H, W) `weights`."""
    error = ((first - second).abs() * weights).mean(dim=(1, 2, 3))
    return error / weights.mean(dim=(1, 2, 3)).clamp(min=1e-8)


def ssim(first: Tensor, second: Tensor) -> Tensor:
    """Structural similarity (Wang et al., 2004), with a Gaussian window of 1.5 pixels."""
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
