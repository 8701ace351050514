"""A depth image from an image and its neighbours."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from voxloom.ops.plane_sweep import cpu, reference

_INSIDE = slice(reference.RADIUS, -reference.RADIUS)


def match_planes(
    image: Tensor, sources: Sequence[Tensor], warps: Tensor, planes: reference.Planes, *, step: float, jump: float
) -> tuple[Tensor, Tensor]:
    """Each pixel's (H, W) inverse depth, and its (H, W) correlation there. See `reference` for the arguments.

    Both results are zero at the border, and where the first or last plane is best.
    """
    implementation = cpu if image.device.type == "cpu" else reference
    costs = implementation.sweep(image, sources, warps, planes)
    totals = implementation.smooth(costs, step, jump)
    best = totals.min(dim=1, keepdim=True).indices
    plane = best.clamp(1, len(planes.steps) - 2)
    before, at, after = (totals.gather(1, plane + offset) for offset in (-1, 0, 1))
    shift = (before - after) / (2 * (before + after - 2 * at)).clamp(min=1e-6)
    inner = _INSIDE, None, _INSIDE
    steps = planes.steps[0] + (plane + shift) * (planes.steps[1] - planes.steps[0])
    found = planes.base[inner] + steps * planes.gain[inner]
    both = torch.stack([found, 1 - costs.gather(1, plane)]).where(best == plane, 0)
    found, correlation = functional.pad(both[:, :, 0], (reference.RADIUS,) * 4)
    return found, correlation
