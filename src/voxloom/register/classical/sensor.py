"""Points that belong to the sensor and not to the scene. They move with it, and would show it standing still."""

import numpy as np

_SAMPLE = 4000
_SHELL = 0.002
"""The thickness of the shell of misses, as a share of its radius."""


def without_misses(xyz: np.ndarray) -> np.ndarray | None:
    """(N,) bool for the real returns, if rays that hit nothing are reported at full range; otherwise None."""
    sample = xyz[:: len(xyz) // _SAMPLE + 1]
    ranges = np.sqrt(np.einsum("ij,ij->i", sample, sample))
    if len(ranges) < 200:
        return None
    top = np.partition(ranges, -10)[-10]
    on_shell = np.abs(ranges - top) < _SHELL * top
    just_inside = (ranges > (1 - 6 * _SHELL) * top) & (ranges < top) & ~on_shell
    if not 0.005 < on_shell.mean() < 0.95 or on_shell.sum() < 4 * just_inside.sum() + 20:
        return None
    # A flat wall is at one range only in a small patch, and a ball about the origin is the object itself.
    spread = np.linalg.norm(sample[on_shell].mean(axis=0)) / top < 0.98
    if not spread or np.median(ranges[~on_shell]) > 0.7 * top:
        return None
    return np.einsum("ij,ij->i", xyz, xyz) < ((1 - _SHELL) * top) ** 2
