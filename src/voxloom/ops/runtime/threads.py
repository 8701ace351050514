"""Compiling CPU kernels, and running them on as many threads as torch is allowed.

numba's own `prange` is not used: its OpenMP layer kills forked DataLoader workers and ignores
`torch.set_num_threads`, and its work queue aborts under two Python threads.
"""

import ctypes
import functools
import itertools
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeVar

import numba
import torch

from voxloom.ops.runtime.kernel_cache import attach_cache

_PIECES_PER_THREAD = 8
_Body = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_FIRST_PROCESS = os.getpid()
_SHARE: ContextVar[int | None] = ContextVar("threads", default=None)

Item = TypeVar("Item")


def kernel(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Compile a function on first use, without the GIL, and cache it on disk where there is a place to write."""
    if function is None:
        return functools.partial(kernel, **options)
    options = {"nogil": True, "error_model": "numpy", **options}
    dispatcher = numba.njit(**options)(function)
    attach_cache(dispatcher, function)
    return dispatcher


def parallel_for(body: Callable[..., Any], count: int, *args: Any, grain: int = 1) -> None:
    """Call `body(start, stop, *args)` on pieces that cover `range(count)`, each at least `grain` long.

    The pieces depend on the thread count, so what `body` computes for an index must not depend on its piece.
    """
    threads = min(_own_threads(), count // grain)
    if threads <= 1:
        body(0, count, *args)
        return
    size = max(grain, -(-count // (threads * _PIECES_PER_THREAD)))
    starts = itertools.count(0, size)
    failures: list[BaseException] = []

    def work(_: object = None) -> None:
        try:
            while not failures and (start := next(starts)) < count:
                body(start, min(start + size, count), *args)
        except BaseException as error:
            failures.append(error)

    _run_on_threads(work, threads)
    if failures:
        raise failures[0]


@contextmanager
def ahead(items: Iterable[Item]) -> Iterator[Iterator[Item]]:
    """The same items, made one in advance by one of the threads, while the caller's kernels have the others.

    It suits stages of NumPy and small kernels. Torch's own operations would take every thread, and compete.
    """
    if _own_threads() < 2:
        yield iter(items)
        return
    source, end = iter(items), object()

    def made(helper: ThreadPoolExecutor) -> Iterator[Any]:
        coming = helper.submit(next, source, end)
        while (item := coming.result()) is not end:
            coming = helper.submit(next, source, end)
            yield item

    token = _SHARE.set(_own_threads() - 1)
    try:
        with ThreadPoolExecutor(1, initializer=_SHARE.set, initargs=(1,)) as helper:
            yield made(helper)
    finally:
        _SHARE.reset(token)


def _own_threads() -> int:
    return _SHARE.get() or torch.get_num_threads()


def _run_on_threads(work: Callable[..., None], threads: int) -> None:
    # torch's idle OpenMP threads spin for a while after each of its operations, so a second pool would compete with
    # them for cores. Borrow them where possible. They do not survive a fork.
    team = _torch_team() if os.getpid() == _FIRST_PROCESS else None
    if team is not None:
        team(_Body(work), None, _own_threads(), 0)
        return
    helpers = [_pool(os.getpid()).submit(work) for _ in range(threads - 1)]
    work()
    for helper in helpers:
        if not helper.cancel():
            helper.result()


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix=f"voxloom-{process}")


@functools.cache
def _torch_team() -> Any:
    """`GOMP_parallel` of the OpenMP runtime that torch is linked to, or None."""
    if sys.platform != "linux" or not torch.backends.openmp.is_available():
        return None
    try:
        start = ctypes.CDLL(str(Path(torch.__file__).parent / "lib" / "libtorch_cpu.so")).GOMP_parallel
    except (OSError, AttributeError):
        return None
    start.argtypes = [_Body, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint]
    start.restype = None
    return start
