"""The losses of both stages."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from voxloom.config import require
from voxloom.engine.settings import OptimizerSettings
from voxloom.engine.task import Loss
from voxloom.generate.discriminators import augment


@dataclass(frozen=True, kw_only=True)
class DiscriminatorSettings:
    """A discriminator and its training."""

    widths: tuple[int, ...] = (32, 64, 128, 256, 512, 512, 512)
    """At the start, and after each halving."""
    every: int = 1
    """Steps between its turns. In the others, the generator learns from its other losses alone."""
    r1: float = 10.0
    """The weight of the squared gradient at real samples."""
    r1_every: int = 1
    """Turns between penalties, each of which weighs that many times more."""
    augment: bool = True
    optimizer: OptimizerSettings = OptimizerSettings(name="rmsprop", lr=1e-4)  # noqa: RUF009

    def __post_init__(self) -> None:
        require(min(self.widths, default=0) >= 1, "widths needs at least one width, and all must be positive.")
        require(self.r1 >= 0, "r1 cannot be negative.")
        require(self.every >= 1 and self.r1_every >= 1, "every and r1_every must be at least 1.")


@dataclass(frozen=True)
class Adversary:
    """A discriminator, with the non-saturating GAN losses of both players."""

    discriminator: nn.Module
    settings: DiscriminatorSettings
    colors: bool

    def plays(self, step: int) -> bool:
        return step % self.settings.every == 0

    def generator_loss(self, fake: Tensor, weight: float) -> Loss:
        return mean_of(functional.softplus(-self.discriminator(self._augmented(fake))), weight)

    def discriminator_losses(self, real: Tensor, fake: Tensor, step: int) -> dict[str, Loss]:
        real, settings, penalty = self._augmented(real), self.settings, {}
        if settings.r1 and step // settings.every % settings.r1_every == 0:
            real_logits, r1 = _logits_and_r1(self.discriminator, real)
            penalty["r1"] = mean_of(r1, settings.r1 * settings.r1_every)
        else:
            real_logits = self.discriminator(real)
        fake_logits = self.discriminator(self._augmented(fake))
        return {
            "real": mean_of(functional.softplus(-real_logits)),
            "fake": mean_of(functional.softplus(fake_logits)),
            **penalty,
        }

    def _augmented(self, pictures: Tensor) -> Tensor:
        return augment(pictures.float(), colors=self.colors) if self.settings.augment else pictures


def mean_of(values: Tensor, weight: float = 1.0) -> Loss:
    """The term that is the mean of (B,) values."""
    return Loss(values.sum(), len(values), weight)


def _logits_and_r1(discriminator: Callable[[Tensor], Tensor], real: Tensor) -> tuple[Tensor, Tensor]:
    """(B,) logits, and the squared norms of their gradients: the R1 penalty, which 16-bit arithmetic would ruin."""
    with torch.autocast(real.device.type, enabled=False):
        real = real.detach().float().requires_grad_()
        logits = discriminator(real)
        (gradient,) = torch.autograd.grad(logits.sum(), real, create_graph=True)
        return logits, gradient.square().flatten(1).sum(dim=1)


def silhouette_change(planes: Tensor, reclothed: Tensor) -> Tensor:
    """(B,) mean absolute differences between the backgrounds of (B, K, H, W) planes."""
    return (planes[:, 0] - reclothed[:, 0]).abs().mean(dim=(1, 2))


def area_change(planes: Tensor, reposed: Tensor, floor: float = 0.01) -> Tensor:
    """(B,) how far the areas of classes differ beyond a fifth. `floor`, in pixels, is added to each area."""
    before, after = planes.sum(dim=(2, 3)), reposed.sum(dim=(2, 3))
    return ((before - after).abs() / (before + floor) - 0.2).relu().sum(dim=1)


def divergence(mean: Tensor, log_variance: Tensor) -> Tensor:
    """The Kullback-Leibler divergence of each dimension of a Gaussian from the standard normal."""
    return (mean.square() + log_variance.exp() - log_variance - 1) / 2


def sample_code(mean: Tensor, log_variance: Tensor) -> Tensor:
    return mean + (log_variance / 2).exp() * torch.randn_like(mean)
