"""Where a field is sampled around a query, and the weights that turn those samples into derivatives.

One stencil serves every query, so a least-squares fit is one fixed matrix. Offsets are in units of the radius, which
keeps the fit well conditioned however small the radius is.
"""

import functools
from dataclasses import dataclass
from itertools import product
from typing import Literal

import torch
from torch import Tensor

from voxloom.config import require


@dataclass(frozen=True, kw_only=True)
class Stencil:
    """The samples of a polynomial fit, or of averaged autodiff."""

    samples: int | None = None
    """By default 64 for first derivatives and 256 for second ones."""
    spread: Literal["gaussian", "ball", "box"] = "gaussian"
    """The radius is the Gaussian's deviation, the ball's radius or half the box's side."""
    mirrored: bool = True
    """Pairs of opposite offsets, which keep curvature from leaking into the gradient."""
    even: bool = True
    """A Sobol sequence, which covers the neighbourhood more evenly than independent draws."""
    seed: int = 0

    def __post_init__(self) -> None:
        require(self.samples is None or self.samples >= 16, f"A fit needs 16 samples or more, not {self.samples}.")
        require(self.spread in ("gaussian", "ball", "box"), f"spread is gaussian, ball or box, not '{self.spread}'.")


@functools.lru_cache(maxsize=32)
def polynomial_fit(stencil: Stencil, dimensions: int, order: int) -> tuple[Tensor, Tensor]:
    """(K, D) offsets, and the weights that give the gradient: (K, D), followed by D * D for the Hessian at order 2."""
    offsets = _draw(stencil, dimensions, stencil.samples or (64 if order == 1 else 256))
    products = (offsets[:, :, None] * offsets[:, None]).flatten(1) / 2
    columns = [torch.ones_like(offsets[:, :1]), offsets, products][: order + 1]
    # Each cross term has two equal columns, and the least-norm solution shares it evenly between them.
    return offsets, torch.linalg.pinv(torch.cat(columns, dim=1), rtol=1e-10)[1:].T


@functools.cache
def differences(dimensions: int, order: int, forward: bool) -> tuple[Tensor, Tensor]:
    """Like `polynomial_fit`, for forward or central differences."""
    taps = {0: (0, 1, 0), 1: (0, -1, 1) if forward else (-0.5, 0, 0.5), 2: (1, -2, 1)}
    units = torch.eye(dimensions, dtype=torch.int64)
    wanted = torch.cat([units, (units[:, None] + units).flatten(0, 1)][:order]).tolist()
    offsets = torch.tensor(list(product((-1, 0, 1), repeat=dimensions)), dtype=torch.float64)
    columns = [functools.reduce(torch.kron, [offsets.new_tensor(taps[n]) for n in times]) for times in wanted]
    weights = torch.stack(columns, dim=1)
    used = weights.any(dim=1)
    return offsets[used], weights[used]


def _draw(stencil: Stencil, dimensions: int, count: int) -> Tensor:
    count = -(-count // 2) if stencil.mirrored else count
    if stencil.even:
        sobol = torch.quasirandom.SobolEngine(dimensions + 1, scramble=True, seed=stencil.seed)
        uniform = sobol.draw(count, dtype=torch.float64)
    else:
        generator = torch.Generator().manual_seed(stencil.seed)
        uniform = torch.rand(count, dimensions + 1, dtype=torch.float64, generator=generator)
    box, depth = 2 * uniform[:, :-1].clamp(1e-9, 1 - 1e-9) - 1, uniform[:, -1:]
    offsets = box if stencil.spread == "box" else 2**0.5 * box.erfinv()
    if stencil.spread == "ball":
        offsets = torch.nn.functional.normalize(offsets, dim=1) * depth ** (1 / dimensions)
    return torch.cat([offsets, -offsets]) if stencil.mirrored else offsets - offsets.mean(dim=0)
