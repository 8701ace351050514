"""Weighted farthest-point sampling on any device."""

import numpy as np
import torch
from torch import Tensor

from voxloom.ops.runtime import kernel, parallel_for


def farthest_points(xyz: Tensor, weights: Tensor, count: int) -> Tensor:
    """(B, count) rows of (B, N, 3) points with (B, N) weights.

    It starts at the first point that has any weight, then repeatedly takes the one whose weight times its squared
    distance to the nearest chosen point is largest. Once none is left, it repeats the first.

    Each choice waits for the last, so on a GPU it would be thousands of tiny launches. The CPU does it for any device.
    """
    columns, shares = (values.detach().float().contiguous().cpu().numpy() for values in (xyz.mT, weights))
    rows = np.empty((len(xyz), count), np.int64)
    parallel_for(_sample, len(xyz), columns, shares, rows)
    return torch.from_numpy(rows).to(xyz.device)


@kernel
def _sample(start: int, stop: int, columns: np.ndarray, weights: np.ndarray, rows: np.ndarray) -> None:
    gaps = np.empty(weights.shape[1], np.float32)
    ranks = gaps.view(np.int32)  # Floats that are not negative order like their bits, whose maximum vectorises.
    for cloud in range(start, stop):
        xs, ys, zs, weight = columns[cloud, 0], columns[cloud, 1], columns[cloud, 2], weights[cloud]
        first = 0
        for i in range(len(gaps) - 1, -1, -1):
            gaps[i] = np.inf
            first = i if weight[i] > 0 else first
        row = first
        for slot in range(rows.shape[1]):
            rows[cloud, slot] = row
            x, y, z = xs[row], ys[row], zs[row]
            for i in range(len(gaps)):
                a, b, c = xs[i] - x, ys[i] - y, zs[i] - z
                gaps[i] = min(gaps[i], weight[i] * (a * a + b * b + c * c))
            largest = np.int32(0)
            for i in range(len(gaps)):
                largest = max(largest, ranks[i])
            row = 0 if largest else first
            while largest and ranks[row] != largest:
                row += 1
