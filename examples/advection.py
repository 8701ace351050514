"""Carry a 2D pulse along by u_t + a . grad u = 0, refitting a feature grid to u - dt a . grad u at every step.

The gradient of a grid is rough, and the roughness feeds on itself. A polynomial fit keeps the pulse whole.

    python examples/advection.py
"""

import copy

import torch
from torch import Tensor, nn

from voxloom.shape import Derivatives

VELOCITY = torch.tensor([0.5, 0.25])


class Grid(nn.Module):
    """Values on a square lattice over [-1, 1]^2, interpolated bilinearly."""

    def __init__(self, side: int) -> None:
        super().__init__()
        self.values = nn.Parameter(torch.zeros(1, 1, side, side))

    def forward(self, points: Tensor) -> Tensor:
        return nn.functional.grid_sample(self.values, points[None, None], align_corners=True).flatten()


def pulse(points: Tensor, time: float) -> Tensor:
    return torch.exp(-(points + 0.25 - time * VELOCITY).square().sum(dim=1) / (2 * 0.2**2))


def fit(grid: Grid, points: Tensor, targets: Tensor) -> None:
    optimizer = torch.optim.LBFGS(grid.parameters(), max_iter=10, history_size=5)

    def misfit() -> Tensor:
        optimizer.zero_grad()
        loss = (grid(points) - targets).square().sum()
        loss.backward()
        return loss

    optimizer.step(misfit)


def advect(method: str, steps: int = 40, time: float = 0.8, side: int = 48) -> float:
    """The mean squared error against the shifted pulse, at the end."""
    grid, points = Grid(side), 2 * torch.rand(4 * side**2, 2) - 1
    for _ in range(3):
        fit(grid, points, pulse(points, 0.0))
    for _ in range(steps):
        before, points = copy.deepcopy(grid).requires_grad_(False), 2 * torch.rand(4 * side**2, 2) - 1
        gradient = Derivatives(before, method=method, radius=1 / side).gradient(points)
        fit(grid, points, before(points) - time / steps * gradient @ VELOCITY)
    return float((grid(points).detach() - pulse(points, time)).square().mean())


if __name__ == "__main__":
    for name in ("autodiff", "polynomial"):
        print(f"{name:<12}{advect(name):.2e}")
