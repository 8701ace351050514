"""Where a field is trained: on a surface, near it, and all over the cube."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from voxloom.config import require
from voxloom.engine.task import Loss, Samples
from voxloom.shape.networks import GridNetwork

_BLOCK = 256


@dataclass(frozen=True, kw_only=True)
class SampleSettings:
    """Shares of the points, of which the rest are uniform in the cube. Lengths are in halves of the cube's side."""

    points: int = 2**18
    """In one batch."""
    pool: int = 0
    """Points that are drawn once and then reused. With 0, every batch is new."""
    on_surface: float = 0.5
    jitter: float = 0.0
    """The deviation of those from the surface. Under the relative loss, many exact zeros make a field go flat there."""
    near: float = 0.375
    noise: float = 0.01
    """The deviation of the near points from the surface."""
    around: float = 0.0
    """The share with five times that noise."""
    vertices_only: bool = False
    """Start from the mesh's vertices instead of its whole area."""

    def __post_init__(self) -> None:
        require(self.points >= 1 and self.pool >= 0, "points must be positive, and pool cannot be negative.")
        shares = self.on_surface, self.near, self.around
        require(
            min(shares) >= 0 and sum(shares) <= 1, "on_surface, near and around are shares, and add up to at most 1."
        )
        require(
            all(0 <= value < math.inf for value in (self.noise, self.jitter)), "noise and jitter must be 0 or more."
        )


def draw_points(
    surface: Callable[[int], Tensor], count: int, settings: SampleSettings, rng: np.random.Generator
) -> tuple[Tensor, int]:
    """(count, 3) float32 points in the cube, and how many of the first lie on the surface that `surface(n)` samples."""
    on, near, around = (int(count * share) for share in (settings.on_surface, settings.near, settings.around))
    deviations = np.array([settings.jitter, settings.noise, 5 * settings.noise], np.float32).repeat([on, near, around])
    close = surface(len(deviations)).float().numpy()
    close = close + deviations[:, None] * rng.standard_normal(close.shape, np.float32)
    # Some land on the cube's sides, whose values all queries beyond it rely on.
    anywhere = 2.2 * rng.random((count - len(close), 3), np.float32) - 1.1
    return torch.from_numpy(np.concatenate([close, anywhere])).clamp_(-1, 1), 0 if settings.jitter else on


def shuffled(rows: Tensor, rng: np.random.Generator) -> Tensor:
    return torch.from_numpy(rows.numpy().take(rng.permutation(len(rows)), axis=0))


def from_pool(pool: Tensor, points: int) -> Samples:
    """Batches of a shuffled pool's rows. They are taken in short runs, which is far quicker than one by one."""
    block = min(_BLOCK, points, len(pool))
    runs = pool[: len(pool) // block * block].unflatten(0, (-1, block))
    return Samples(max(1, len(pool) // points), functools.partial(_take, runs, points), torch.cat)


def _take(runs: Tensor, points: int, index: int, rng: np.random.Generator) -> Tensor:
    chosen = rng.integers(len(runs), size=-(-points // runs.shape[1]))
    return runs[torch.from_numpy(chosen)].flatten(0, 1)[:points]


def distance_loss(network: GridNetwork, batch: Tensor, kind: str) -> Loss:
    """The misfit to (N, 4) points and distances."""
    errors = network(batch[:, :3]) - batch[:, 3]
    return Loss((errors.square() if kind == "squared" else errors.abs() / (batch[:, 3].abs() + 0.01)).sum(), len(batch))
