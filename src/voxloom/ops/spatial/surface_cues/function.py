"""How much the surface bends, and the colour changes, around each point."""

import numpy as np

from voxloom.ops.runtime import parallel_for
from voxloom.ops.spatial.kd_tree.cpu import Tree
from voxloom.ops.spatial.surface_cues import cpu

_COINCIDENT = 1e-150
"""A distance whose square is still above zero."""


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
    if not len(xyz):
        return cues[0], cues[1]
    k = min(k, len(xyz))
    tree = Tree(xyz, leaf_size=cpu.LEAF_SIZE)
    channels = np.zeros((0, len(xyz))) if colors is None else colors[tree.order].T
    channels = np.ascontiguousarray(channels, np.float32)
    # The neighbourhood of one of k or more copies is those copies. The kernel would compare every pair of them.
    wanted = np.ones(len(xyz), bool)
    copies, groups = _many_copies(tree, k)
    wanted[copies] = False
    for channel in channels:
        cues[1, copies] += _mean_differences(channel[copies], groups) / len(channels)
    arrays = tree.points, tree.spans, tree.boxes, channels, wanted
    parallel_for(cpu.describe_leaves, len(tree.boxes) // 2, *arrays, k, cues, grain=32)
    cues[:, tree.order] = cues.copy()
    return cues[0], cues[1]


def _many_copies(tree: Tree, least: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows of `tree.points` at positions that fill a leaf and occur `least` times, and the group of each."""
    leaves = tree.boxes[len(tree.boxes) // 2 :]
    positions = np.unique(leaves[(leaves[:, :3] == leaves[:, 3:6]).all(axis=1), :3], axis=0)
    if not len(positions):
        return np.empty(0, np.int64), np.empty(0, np.int64)
    groups = Tree(positions).query(tree.points, reach=_COINCIDENT)[1][:, 0]
    rows = np.flatnonzero((groups >= 0) & (np.bincount(groups + 1)[groups + 1] >= least))
    return rows, groups[rows]


def _mean_differences(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The mean of `|value - other|` over each value's group, from prefix sums of the sorted values."""
    order = np.lexsort((values, groups))
    ordered, groups = values[order].astype(np.float64), groups[order]
    begin, end = np.searchsorted(groups, groups, "left"), np.searchsorted(groups, groups, "right")
    rank, prefix = np.arange(len(values)), np.r_[0, ordered.cumsum()]
    to_smaller = ordered * (rank - begin) - (prefix[rank] - prefix[begin])
    to_larger = (prefix[end] - prefix[rank]) - ordered * (end - rank)
    return ((to_smaller + to_larger).clip(min=0) / (end - begin))[order.argsort()]
