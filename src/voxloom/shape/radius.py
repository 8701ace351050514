"""Choosing the radius of a derivative from the field alone.

Too small a neighbourhood sees ripples, and too large a one blurs the shape. Either way the estimate changes quickly
with the radius, so the radius to take lies where it changes least.
"""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
from torch import Tensor

_LADDERS = {1: 2 ** np.arange(-9, -3.9, 0.5), 2: 2 ** np.arange(-8, -3.4, 0.5)}
"""The radii to try for first and second derivatives, over the diagonal of the probes' bounding box, halved."""
_NEAR_TIE = 1.15
_BLUR_BEGINS = 2.3
"""Gradients go on improving past the steadiest radius, as facets are averaged out, until the change grows this much."""


def choose_radius(estimate: Callable[[float], Tensor], probes: Tensor, order: int) -> float:
    """The radius at which `estimate`, which gives (N, C) derivatives at the probes, is steadiest."""
    size = float((probes.amax(dim=0) - probes.amin(dim=0)).norm()) / 2 if len(probes) else 0.0
    radii = (size or 1.0) * _LADDERS[order]
    changes = np.array([_change(*pair) for pair in pairwise(estimate(float(radius)) for radius in radii)])
    if order == 2:  # A detailed shape has a dip for each scale of its features, and the finest keeps the most.
        dips = (changes <= _NEAR_TIE * changes.min()) & (changes <= np.append(changes[1:], np.inf))
        return float(radii[dips.argmax()])
    rung = int(changes.argmin())
    while rung + 1 < len(changes) and changes[rung + 1] < _BLUR_BEGINS * changes.min():
        rung += 1
    return float(radii[rung])


def _change(finer: Tensor, coarser: Tensor) -> float:
    size = float((finer.norm(dim=1) + coarser.norm(dim=1)).nansum())
    return float((finer - coarser).norm(dim=1).nansum()) / size if 0 < size < np.inf else np.inf
