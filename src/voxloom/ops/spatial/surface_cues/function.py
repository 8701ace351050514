"""How much the surface bends, and the colour changes, around each point."""

import numpy as np

from voxloom.ops.runtime.threads import parallel_for
from voxloom.ops.spatial.surface_cues import cpu, tree


def surface_cues(xyz: np.ndarray, colors: np.ndarray | None, k: int = 50) -> tuple[np.ndarray, np.ndarray]:
    """Two cues over each point's `k` nearest points, with itself and with any that tie for last place.

    Args:
        xyz: (N, 3) finite float64 points.
        colors: (N, 3) in 0..1, or None.
        k: The size of a neighbourhood.

    Returns:
        (N,) surface variation, the smallest eigenvalue of the covariance over the sum of all three; and (N,) colour
        contrast, the mean absolute difference over neighbours and channels.
    """
    cues = np.zeros((2, len(xyz)), np.float32)
    if len(xyz):
        axes = np.array(xyz.T, np.float64, order="C")
        order, boxes = tree.build(axes)
        channels = np.zeros((0, len(xyz))) if colors is None else colors[order].T
        shades = np.ascontiguousarray(channels, np.float32)
        parallel_for(cpu.describe_leaves, len(boxes) // 2, axes, shades, order, boxes, min(k, len(xyz)), cues, grain=32)
    return cues[0], cues[1]
