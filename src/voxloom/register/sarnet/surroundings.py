"""A learned descriptor of what stands around each keypoint, which no turn about the vertical changes.

Features are gathered into a bird's-eye grid and read on rings about the keypoint. A turn shifts every ring's samples
alike, so it only changes the phase of their circular harmonics, and that of any complex mix of one harmonic's rings.
"""

import math

import torch
from torch import Tensor, nn

from voxloom.register.sarnet.cues import HALF_SIDE, Described
from voxloom.register.sarnet.layers import Dense, gather

_CELL = 0.8
_RINGS = ((1.0, 2.0, 3.2, 4.6), (6.4, 8.6, 11.4, 15.0))
"""Radii in metres, for the grid and for one of half its resolution."""
_ANGLES, _HARMONICS = 16, 6
_STOREYS = (0.35, 0.8, 1.4, 2.0, 2.8, 4.0)
"""The heights between which occupancy is recorded, in metres."""
_LEARNED = 5
_CHANNELS = len(_STOREYS) + 1 + _LEARNED


class Surroundings(nn.Module):
    offsets: Tensor
    waves: Tensor
    storeys: Tensor

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        samples, mixes = sum(map(len, _RINGS)) * _CHANNELS, max(1, width // 2)
        self.paint, self.round = nn.Linear(inputs, _LEARNED), nn.Linear(samples + _CHANNELS, width)
        self.mix = nn.Parameter(torch.randn(2, _HARMONICS, samples, mixes) / math.sqrt(samples))
        """The real and the imaginary weights of each harmonic."""
        self.combine = Dense(width + _HARMONICS * mixes, 2 * width)
        angles = torch.arange(_ANGLES) * (math.tau / _ANGLES)
        rays, phases = torch.stack([angles.cos(), angles.sin()], -1), torch.arange(1, _HARMONICS + 1)[:, None] * angles
        waves = torch.cat([torch.ones(1, _ANGLES), torch.stack([phases.cos(), phases.sin()], dim=1).flatten(0, 1)])
        self.register_buffer("offsets", rays[:, None, None] * torch.tensor(_RINGS)[..., None], persistent=False)
        self.register_buffer("waves", waves / math.sqrt(_ANGLES), persistent=False)
        self.register_buffer("storeys", torch.tensor(_STOREYS), persistent=False)

    def forward(self, described: Described, features: Tensor, centres: Tensor) -> Tensor:
        """(B, K, 2 * width) at (B, K, 2) `centres` of the plan, given the described points' (B, M, inputs)."""
        fine = _blurred(self._grid(described, self.paint(features).float()))
        coarse = _blurred(nn.functional.avg_pool2d(fine, 2))
        table = torch.cat([grid.permute(0, 2, 3, 1).flatten(1, 2) for grid in (fine, coarse)], dim=1)

        # Read every ring, with the angles first, and take the transform along them.
        places = centres[:, None, :, None, None] + self.offsets[:, None]
        rows = [_cells(places[..., 0, :, :], _CELL), _cells(places[..., 1, :, :], 2 * _CELL) + fine[0, 0].numel()]
        samples = gather(table, torch.cat(rows, dim=-1)).flatten(2)
        spectra = (self.waves @ samples).view(len(centres), len(self.waves), centres.shape[1], -1).transpose(0, 1)

        # Mix each harmonic's rings and channels, and keep the magnitudes.
        parts = spectra[1:].reshape(_HARMONICS, -1, spectra.shape[-1]) @ torch.cat([*self.mix], dim=-1)
        (cos_real, cos_imaginary), (sin_real, sin_imaginary) = (
            each.chunk(2, dim=-1) for each in parts.float().unflatten(1, (2, *centres.shape[:2])).unbind(1)
        )
        magnitudes = ((cos_real - sin_imaginary).square() + (cos_imaginary + sin_real).square() + 1e-4).sqrt()
        even = self.round(torch.cat([spectra[0], gather(table, _cells(centres, _CELL))], dim=-1))
        return self.combine(torch.cat([even, *magnitudes], dim=-1))

    def _grid(self, described: Described, painted: Tensor) -> Tensor:
        """(B, channels, side, side): which storeys of each cell are occupied, and the mean of its points' features."""
        side, count = round(2 * HALF_SIDE / _CELL), len(painted)
        cells = _cells(described.plan, _CELL) + side**2 * torch.arange(count, device=painted.device)[:, None]
        occupied = painted.new_zeros(count * side**2, len(_STOREYS) + 1)
        occupied[cells.flatten(), torch.bucketize(described.heights, self.storeys).flatten()] = 1
        own = cells.gather(1, described.rows).flatten()
        crowd = painted.new_zeros(len(occupied)).index_add_(0, own, painted.new_ones(len(own)))[own]
        means = painted.new_zeros(len(occupied), _LEARNED).index_add(0, own, painted.flatten(0, 1) / crowd[:, None])
        return torch.cat([occupied, means], dim=1).view(count, side, side, -1).permute(0, 3, 1, 2)


def _cells(plan: Tensor, size: float) -> Tensor:
    """(...) the cell of each of (..., 2) places, in a grid of some cell size."""
    side = round(2 * HALF_SIDE / size)
    x, y = ((plan + HALF_SIDE) / size).clamp(0, side - 1).long().unbind(dim=-1)
    return x * side + y


def _blurred(grid: Tensor) -> Tensor:
    """By a 3x3 binomial filter, as two box filters."""
    padded = nn.functional.pad(grid, (1, 1, 1, 1))
    return nn.functional.avg_pool2d(nn.functional.avg_pool2d(padded, 2, 1), 2, 1)
