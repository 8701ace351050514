"""Running CPU kernels on as many threads as torch is allowed.

numba's own `prange` is not used: its OpenMP layer kills forked DataLoader workers and ignores
`torch.set_num_threads`, and its work queue aborts under two Python threads.
"""

import ctypes
import functools
import itertools
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from pathlib import Path
from typing import Any

THREAD_LIMIT: ContextVar[int | None] = ContextVar("thread_limit", default=None)
"""Overrides torch's thread count for the kernels that one thread starts, and leaves that count itself alone."""

_PIECES_PER_THREAD = 8
_TeamBody = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_FIRST_PROCESS = os.getpid()


def thread_budget() -> int:
    """How many threads a kernel that starts here may use. Asking does not import torch, which takes seconds."""
    if "torch" not in sys.modules:
        return THREAD_LIMIT.get() or _default_threads()
    import torch

    return THREAD_LIMIT.get() or torch.get_num_threads()


@functools.cache
def _default_threads() -> int:
    """About what torch would start with: OMP_NUM_THREADS, or else the cores that this process may use."""
    import psutil

    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(allowed, (asked.isdecimal() and int(asked)) or psutil.cpu_count(logical=False) or allowed)


def parallel_for(body: Callable[..., Any], count: int, *args: Any, grain: int = 1) -> None:
    """Call `body(start, stop, *args)` on pieces that cover `range(count)`, each at least `grain` long.

    The pieces depend on the thread count, so what `body` computes for an index must not depend on its piece.
    """
    threads = min(thread_budget(), count // grain)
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


def _run_on_threads(work: Callable[..., None], threads: int) -> None:
    # torch's idle OpenMP threads spin for a while after each of its operations, so a second pool would compete with
    # them for cores. Borrow them where that is allowed and possible. They do not survive a fork.
    allowed = os.environ.get("VOXLOOM_SHARE_OPENMP") != "0" and os.getpid() == _FIRST_PROCESS
    if allowed and "torch" in sys.modules and (team := _torch_team()):
        team(_TeamBody(work), None, thread_budget(), 0)
        return
    workers = [_pool(os.getpid()).submit(work) for _ in range(threads - 1)]
    work()
    for worker in workers:
        if not worker.cancel():
            worker.result()


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix=f"voxloom-{process}")


@functools.cache
def _torch_team() -> Any:
    """`GOMP_parallel` of the OpenMP runtime that torch is linked to, or None."""
    import torch

    if sys.platform != "linux" or not torch.backends.openmp.is_available():
        return None
    try:
        start = ctypes.CDLL(str(Path(torch.__file__).parent / "lib" / "libtorch_cpu.so")).GOMP_parallel
    except (OSError, AttributeError):
        return None
    start.argtypes = [_TeamBody, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint]
    start.restype = None
    return start
