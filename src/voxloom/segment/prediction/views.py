"""The views of a scan that test-time augmentation averages. The lists are Pointcept's, with the scan itself first."""

import math

import numpy as np

# Degrees about z, and a scale.
_OUTDOOR = [(degrees, scale) for scale in (1, 0.95, 1.05, 0.9, 1.1) for degrees in (0, 180)]
_INDOOR = [(degrees, scale) for scale in (1, 0.95, 1.05) for degrees in (0, 180, 90, 270)]
_GOLDEN_ANGLE = 137.5


def view_matrix(view: int, indoor: bool) -> np.ndarray:
    """(3, 3) `view_from_scan`. Past the end of its list, the list starts again from another heading."""
    listed = _INDOOR if indoor else _OUTDOOR
    lap, place = divmod(view, len(listed))
    degrees, scale = listed[place]
    angle = math.radians(degrees + lap * _GOLDEN_ANGLE)
    cos, sin = round(math.cos(angle), 12), round(math.sin(angle), 12)  # Quarter turns are then exact.
    return scale * np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])
