"""Cutting the sorted rows of a batch of clouds into the runs that attend within themselves."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from voxloom.errors import InputError
from voxloom.geometry.tracing import untraced


class Padded(NamedTuple):
    """Runs as one dense batch, each as long as the longest."""

    rows: Tensor
    """(R, L) the rows of each run's keys, which include its queries. A short cloud repeats its last row."""
    present: Tensor | None
    """(R, L) which of them are not such repeats; None if all."""
    places: Tensor
    """(N,) where each row stands as a query among the R * L."""


@dataclass(frozen=True, eq=False)
class Runs:
    """What `cut_into_runs` returns. One serves every block that has the same order."""

    order: Tensor
    """(N,) int64 rows, in sorted order."""
    bounds: np.ndarray
    """(R, 3) int64 places in `order`: a run's first key, its first query, and the end of both."""

    @cached_property
    def padded(self) -> Padded:
        first_key, first_query, end = self.bounds.T
        length = int((end - first_key).max(initial=1))
        ranks = first_key[:, None] + np.arange(length)
        present = ranks < end[:, None]
        asked = np.flatnonzero(present & (ranks >= first_query[:, None]))
        device = self.order.device
        rows = self.order[torch.from_numpy(np.minimum(ranks, end[:, None] - 1)).to(device)]
        places = torch.empty_like(self.order).index_copy_(0, self.order, torch.from_numpy(asked).to(device))
        return Padded(rows, None if present.all() else torch.from_numpy(present).to(device), places)


@untraced
def cut_into_runs(order: Tensor, counts: Sequence[int], size: int) -> Runs:
    """Cut each cloud into runs of `size` rows. A short last run takes the cloud's last `size` rows as its keys.

    Args:
        order: (N,) every row once: those of the first cloud in sorted order, then those of the second, and so on.
        counts: How many rows each cloud has.
        size: The length of a run. A smaller cloud is one run.
    """
    if size < 1 or min(counts, default=0) < 0 or order.shape != (sum(counts),):
        raise InputError(f"Cannot cut {tuple(order.shape)} rows of clouds of {list(counts)} into runs of {size}.")
    if order.is_cpu and not np.array_equal(np.sort(order.numpy()), np.arange(len(order))):
        raise InputError(f"The order must name each of the {len(order)} rows once.")
    bounds, start = [], 0
    for count in counts:
        for first in range(start, start + count, size):
            end = min(first + size, start + count)
            bounds.append((max(start, end - size), first, end))
        start += count
    return Runs(order.long().contiguous(), np.array(bounds, np.int64).reshape(-1, 3))
