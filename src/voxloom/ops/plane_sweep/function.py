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
    """Plane-sweep stereo, smoothed by semi-global matching.

    Args:
        image: (H, W) float32 grey values around zero.
        sources: S such images, of any sizes.
        warps: (S, 3, 4), from (column, row, 1, 1 / depth) in `image` to homogeneous pixels of each source.
        planes: The surfaces to try.
        step: The penalty for moving by one plane from a pixel to the next.
        jump: The penalty for moving further.

    Returns:
        Each pixel's (H, W) inverse depth, and its (H, W) correlation there. Both are zero at the border, and where the
        first or last plane is best.
    """
    implementation = cpu if image.device.type == "cpu" else reference
    costs = implementation.sweep(image, sources, warps, planes)
    totals = implementation.smooth(costs, step, jump)
    best = totals.min(dim=1, keepdim=True).indices
    plane = best.clamp(1, len(planes.steps) - 2)
    # The minimum of the parabola through the best plane and its two neighbours.
    before, at, after = (totals.gather(1, plane + offset) for offset in (-1, 0, 1))
    shift = (before - after) / (2 * (before + after - 2 * at)).clamp(min=1e-6)
    inner = _INSIDE, None, _INSIDE
    steps = planes.steps[0] + (plane + shift) * (planes.steps[1] - planes.steps[0])
    inverse_depth = planes.base[inner] + steps * planes.gain[inner]
    both = torch.stack([inverse_depth, 1 - costs.gather(1, plane)]).where(best == plane, 0)
    inverse_depth, correlation = functional.pad(both[:, :, 0], (reference.RADIUS,) * 4)
    return inverse_depth, correlation
