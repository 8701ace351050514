"""Max pooling in one pass. `nn.pooling.pool` is its reference, and serves where gradients are wanted."""

import numpy as np
from torch import Tensor

from voxloom.ops.kernel_map import KernelMap
from voxloom.ops.runtime import empty_floats, kernel, parallel_for

_TILE = 256
"""Output rows that stay in the cache together."""


def max_pool(features: Tensor, kernel_map: KernelMap) -> Tensor:
    """(M, C) maxima of (N, C) float32 features; zero where an output has no input. A NaN wins."""
    target = kernel_map.target
    out = empty_floats(target.count, features.shape[1])
    order = np.arange(target.count, dtype=np.int32) if target.order is None else target.order.numpy()
    pairs = kernel_map.source.rows.numpy(), target.ranks.numpy(), kernel_map.starts.numpy(), order
    parallel_for(_pool, -(-target.count // _TILE), features.detach().contiguous().numpy(), *pairs, out.numpy(), grain=8)
    return out


@kernel
def _pool(
    start: int,
    stop: int,
    features: np.ndarray,
    sources: np.ndarray,
    ranks: np.ndarray,
    bounds: np.ndarray,
    order: np.ndarray,
    out: np.ndarray,
) -> None:
    cursors = bounds[:-1].copy()
    for offset in range(len(cursors)):
        cursors[offset] += np.searchsorted(ranks[bounds[offset] : bounds[offset + 1]], start * _TILE)
    for base in range(start * _TILE, min(stop * _TILE, len(out)), _TILE):
        end, reached = min(base + _TILE, len(out)), np.zeros(_TILE, np.bool_)
        for offset in range(len(cursors)):
            while cursors[offset] < bounds[offset + 1] and ranks[cursors[offset]] < end:
                source, rank = np.uint64(sources[cursors[offset]]), ranks[cursors[offset]]
                row, is_first = np.uint64(order[rank]), not reached[rank - base]
                for channel in range(out.shape[1]):
                    value, most = features[source, channel], out[row, channel]
                    out[row, channel] = value if is_first | (value > most) | (value != value) else most
                reached[rank - base] = True
                cursors[offset] += 1
        for rank in range(base, end):
            if not reached[rank - base]:
                for channel in range(out.shape[1]):
                    out[order[rank], channel] = 0
