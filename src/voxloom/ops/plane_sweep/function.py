"""A depth image from an image and its neighbours."""

from collections.abc import Sequence

from torch import Tensor
from torch.nn import functional

from voxloom.ops.plane_sweep import aggregation, cpu, reference
from voxloom.ops.plane_sweep.lanes import LANES


def match_planes(
    image: Tensor, sources: Sequence[Tensor], warps: Tensor, planes: reference.Planes, *, step: float, jump: float
) -> tuple[Tensor, Tensor]:
    """Plane-sweep stereo, smoothed by semi-global matching.

    Args:
        image: (H, W) uint8 grey levels.
        sources: S such images, of any sizes.
        warps: (S, 3, 4), from (column, row, 1, 1 / depth) in `image` to homogeneous pixels of each source.
        planes: The surfaces to try, a multiple of `LANES` in number.
        step: The penalty for moving by one plane from a pixel to the next.
        jump: The penalty for moving further.

    Returns:
        Each pixel's (H, W) inverse depth, and its (H, W) correlation there. Both are zero at the border, and where the
        first or last plane is best.
    """
    if len(planes.steps) % LANES:
        raise ValueError(f"The number of planes must be a multiple of {LANES}, not {len(planes.steps)}.")
    costs = cpu.sweep(image, sources, warps, planes)
    inner = aggregation.cheapest(aggregation.smooth(costs, step, jump), costs)
    plane, correlation = (functional.pad(each, (reference.RADIUS,) * 4) for each in inner)
    steps = planes.steps[0] + plane * (planes.steps[1] - planes.steps[0])
    return (planes.base + steps * planes.gain) * (plane > 0), correlation
