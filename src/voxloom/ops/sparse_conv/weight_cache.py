"""Keeping packed weights from one call to the next.

A write through `.data` or NumPy leaves no trace on a tensor, so an entry is used only if every byte of the weight
still equals a copy. Entries go when the weight's memory does.
"""

import weakref
from collections.abc import Callable, Hashable

import numpy as np
import torch
from torch import Tensor

from voxloom.ops.runtime import kernel, parallel_for
from voxloom.ops.sparse_conv.packing import flat_view

_CHUNK = 2**16
_GRAIN = 16

_entries: weakref.WeakKeyDictionary[torch.UntypedStorage, dict[Hashable, tuple[np.ndarray, np.ndarray]]]
_entries = weakref.WeakKeyDictionary()


def packed(weight: Tensor, pack: Callable[[Tensor], np.ndarray]) -> np.ndarray:
    """`pack(weight)`, which must not be written to. A weight that is being trained changes too often to be kept."""
    if weight.requires_grad:
        return pack(weight)
    entries = _entries.setdefault(weight.untyped_storage(), {})
    key = pack, weight.dtype, weight.storage_offset(), weight.shape, weight.stride()
    now = flat_view(weight).view(torch.uint8).numpy()
    entry = entries.get(key)
    if entry is None or not _equal(entry[0], now):
        entry = entries[key] = now.copy(), pack(weight)
    return entry[1]


def _equal(before: np.ndarray, now: np.ndarray) -> bool:
    changed = np.zeros(-(-len(now) // _CHUNK), np.uint8)
    parallel_for(_compare, len(changed), before, now, changed, grain=_GRAIN)
    return not changed.any()


@kernel
def _compare(start: int, stop: int, before: np.ndarray, now: np.ndarray, changed: np.ndarray) -> None:
    for chunk in range(start, stop):
        a, b = before[chunk * _CHUNK : (chunk + 1) * _CHUNK], now[chunk * _CHUNK : (chunk + 1) * _CHUNK]
        bits = np.uint8(0)
        for i in range(len(a)):
            bits = np.uint8(bits | (a[i] ^ b[i]))
        changed[chunk] = bits
