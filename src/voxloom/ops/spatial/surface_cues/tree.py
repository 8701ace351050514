"""A perfectly balanced k-d tree without pointers.

Node 1 is the root and node i has the children 2i and 2i + 1. Of L leaves, leaf j is node L + j and holds the points
from `j * N // L` up to `(j + 1) * N // L`.
"""

import numpy as np

from voxloom.ops.runtime.threads import kernel

_LEAF = 32


@kernel
def build(axes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sort (3, N) points in place. Returns their (N,) former rows, and each node's (2, 3) lowest and highest corner."""
    count, leaves = axes.shape[1], 1
    while count > leaves * _LEAF:
        leaves *= 2
    order, boxes = np.arange(count), np.zeros((2 * leaves, 2, 3))
    level = 1
    while level <= leaves:
        for index in range(level):
            start, stop = index * count // level, (index + 1) * count // level
            widest, width = 0, -1.0
            for axis in range(3):
                low = high = axes[axis, start]
                for row in range(start, stop):
                    low, high = min(low, axes[axis, row]), max(high, axes[axis, row])
                boxes[level + index, 0, axis], boxes[level + index, 1, axis] = low, high
                if high - low > width:
                    widest, width = axis, high - low
            if level < leaves:
                _partition(axes, order, widest, start, stop - 1, (2 * index + 1) * count // (2 * level))
        level *= 2
    return order, boxes


@kernel
def _partition(axes: np.ndarray, order: np.ndarray, axis: int, low: int, high: int, middle: int) -> None:
    """Quickselect, with pivots from a fixed pseudo-random sequence, since scanners write points in patterns."""
    keys, state = axes[axis], 1
    while low < high:
        state = state * 48271 % 2147483647
        pivot, left, right = keys[low + state % (high - low + 1)], low, high
        while left <= right:
            while keys[left] < pivot:
                left += 1
            while keys[right] > pivot:
                right -= 1
            if left <= right:
                for each in range(3):
                    axes[each, left], axes[each, right] = axes[each, right], axes[each, left]
                order[left], order[right] = order[right], order[left]
                left, right = left + 1, right - 1
        if middle <= right:
            high = right
        elif middle >= left:
            low = left
        else:
            return
