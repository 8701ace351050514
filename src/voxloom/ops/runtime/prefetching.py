"""Preparing the next items of a stream in the background."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count, islice
from typing import Any

from voxloom.ops.runtime.threads import THREAD_LIMIT, thread_budget

_END = object()


@contextmanager
def prefetch(
    items: Iterable[Any], *, depth: int = 1, load: Callable[[Any], Any] | None = None
) -> Iterator[Iterator[Any]]:
    """Iterate over some items in order, while the next ones are prepared in the background.

    The caller's kernels give up one thread meanwhile, and with only one thread nothing is prepared in advance. An
    error arrives in its item's turn. This suits decoding, NumPy and small kernels: torch's own operations would take
    every thread, and compete.

    Args:
        items: Without `load`, a lazy iterable, which one background thread advances.
        depth: How many items are prepared beyond the one that the caller holds. At least 1.
        load: If given, the stream is `map(load, items)`, and up to `depth` threads call `load` at once.

    Example:
        >>> with prefetch(paths, depth=4, load=read_image) as images:
        ...     for image in images: ...
    """
    threads = thread_budget()
    source = iter(items)
    if threads < 2:
        yield source if load is None else map(load, source)
        return
    workers = 1 if load is None else min(depth, threads)
    pool = ThreadPoolExecutor(workers, initializer=THREAD_LIMIT.set, initargs=(1,))
    if load is None:
        requests = (pool.submit(next, source, _END) for _ in count())
    else:
        requests = (pool.submit(load, item) for item in source)
    token = THREAD_LIMIT.set(threads - 1)
    try:
        yield _results(requests, depth)
    finally:
        pool.shutdown(cancel_futures=True)
        THREAD_LIMIT.reset(token)


def _results(requests: Iterator[Future], depth: int) -> Iterator[Any]:
    """Drawing a request submits it, so `depth` of them are always under way."""
    pending = deque(islice(requests, depth))
    while pending and (item := pending.popleft().result()) is not _END:
        pending.extend(islice(requests, 1))
        yield item
