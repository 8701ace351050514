"""Reusing the large blocks of memory that CPU kernels write to. Linux only.

The system clears every fresh page, which costs a training step about a sixth of its time. The pool never holds more
than its users have needed at once, and gives everything back once they stop asking.
"""

import contextlib
import ctypes
import math
import mmap
import threading
import time

import numpy as np

HUGE_PAGE = 2**21
_QUIET_SECONDS = 10.0
_FLOAT = np.dtype(np.float32).str


class Pool:
    """Blocks that no array uses any more, kept from the first request until there is a pause."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._spell: _Spell | None = None

    def floats(self, shape: tuple[int, ...]) -> np.ndarray:
        """An uninitialised float32 array, whose block comes back when its last view is gone."""
        with self._lock:
            if self._spell is None:
                self._spell = _Spell()
                with contextlib.suppress(RuntimeError):  # No thread can start while the interpreter shuts down.
                    threading.Thread(target=self._watch, args=(self._spell,), name="voxloom-pool", daemon=True).start()
            block = self._spell.take(-(-4 * math.prod(shape) // HUGE_PAGE) * HUGE_PAGE)
            return np.asarray(_Lease(block, shape, self._spell))

    def release(self) -> None:
        """Give back every idle block now, and each of the others when its array is gone."""
        with self._lock:
            if self._spell is not None:
                self._spell.end()
            self._spell = None

    def forget(self) -> None:
        """Start afresh after a fork, which leaves the watching thread behind and may leave the lock held."""
        self._lock = threading.Lock()
        self.release()

    def _watch(self, spell: "_Spell") -> None:
        while (wait := spell.asked + _QUIET_SECONDS - time.monotonic()) > 0:
            time.sleep(wait)
        if self._spell is spell:
            self.release()


class _Spell:
    """The blocks of one spell of activity."""

    def __init__(self) -> None:
        self.asked, self.over = time.monotonic(), False
        self.idle: list[mmap.mmap] = []
        """Leases append to it at any moment, without the lock."""
        self.held = self.most_used = 0

    def take(self, size: int) -> mmap.mmap:
        self.asked = time.monotonic()
        block = min(self.idle, key=lambda each: abs(len(each) - size), default=None)
        if block is not None:
            self.idle.remove(block)
            self.held -= len(block)
        most = max(self.most_used, self.held - sum(map(len, self.idle)) + size)
        self._shed(self.held + size - most)
        block = _resized(block, size)
        self.held, self.most_used = self.held + size, most
        return block

    def end(self) -> None:
        self.over = True
        self.idle.clear()

    def _shed(self, excess: int) -> None:
        """Give back this many idle bytes, the longest idle first."""
        while excess > 0:
            block = self.idle.pop(0)
            cut = min(excess, len(block))
            self.held, excess = self.held - cut, excess - cut
            if cut < len(block):
                self.idle.insert(0, _resized(block, len(block) - cut))


def _resized(block: mmap.mmap | None, size: int) -> mmap.mmap:
    """Resizing keeps a block's pages, so only what it grows by is fresh."""
    try:
        if block is None:
            block = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
            with contextlib.suppress(OSError):  # A kernel without huge pages.
                block.madvise(mmap.MADV_HUGEPAGE)
        elif len(block) != size:
            block.resize(size)
    except OSError as error:
        raise MemoryError(f"Unable to allocate {size // 2**20} MiB: {error.strerror}.") from None
    return block


class _Lease:
    """The owner of an array's memory. It passes an address, since a block that exports a buffer cannot be resized."""

    def __init__(self, block: mmap.mmap, shape: tuple[int, ...], spell: _Spell) -> None:
        self._block, self._spell = block, spell
        address = ctypes.addressof(ctypes.c_char.from_buffer(block))
        self.__array_interface__ = {"version": 3, "shape": shape, "typestr": _FLOAT, "data": (address, False)}

    def __del__(self) -> None:
        if not self._spell.over:
            self._spell.idle.append(self._block)
