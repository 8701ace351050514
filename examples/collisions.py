"""Bounce balls off a fitted sphere, and measure how far each rebound is from the true one.

voxloom shape fit simulated:sphere --out runs/sphere
python examples/collisions.py runs/sphere
"""

import sys

import torch
from torch.nn.functional import normalize

import voxloom


def rebound(velocities: torch.Tensor, normals: torch.Tensor) -> torch.Tensor:
    return velocities - 2 * (velocities * normals).sum(dim=1, keepdim=True) * normals


def rebound_errors(model: str, centre: torch.Tensor, radius: float, trials: int = 10_000) -> dict[str, float]:
    """The mean error in degrees for each way to find the contact normal, on the field of a sphere."""
    field = voxloom.load(model)
    outward = normalize(torch.randn(trials, 3), dim=1)
    velocities = normalize(normalize(torch.randn(trials, 3), dim=1) - outward, dim=1)
    truth, errors = rebound(velocities, outward), {}
    for method in ("autodiff", "polynomial"):
        found = rebound(velocities, field.normals(centre + radius * outward, method=method))
        errors[method] = float((2 * ((found - truth).norm(dim=1) / 2).clamp(max=1).asin()).rad2deg().mean())
    return errors


if __name__ == "__main__":
    for name, degrees in rebound_errors(sys.argv[1], torch.zeros(3), 1.0).items():
        print(f"{name:<12}{degrees:6.2f} degrees")
