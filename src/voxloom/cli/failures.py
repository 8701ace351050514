"""How a command ends when the machine fails it: no memory, no disk, a closed pipe or a signal."""

import contextlib
import errno
import os
import signal
import sys
import threading
from collections.abc import Iterator
from typing import Any, TextIO

from voxloom.errors import InputError

_NO_MEMORY = (
    "can't allocate memory",
    "cannot allocate memory",
    "out of memory",
    "bad_alloc",
    "failed to map segment",
    "can't start new thread",
)
"""torch, the dynamic loader and Python's threads tell a lack of memory from other failures only in words."""
_MEMORY_ADVICE = (
    "This job needs more memory than the process may use. Close other programs or raise its limit (`ulimit -v`); "
    "or lower --tile-voxels, --crop or --batch-size, raise --voxel-size, or split the input."
)
_NO_GPU_MEMORY = ("cuda out of memory", "cuda error: out of memory", "_status_alloc_failed", "backend out of memory")
_GPU_MEMORY_ADVICE = (
    "The GPU ran out of memory. Stop other programs that use it; or lower --tile-voxels, --crop or --batch-size, "
    "raise --voxel-size, or add --device cpu."
)


class _Stream:
    """An output whose reader may go away, as after `| head`. The work then goes on, and decides the exit code."""

    def __init__(self, stream: TextIO, *, results: bool) -> None:
        self._stream, self._results = stream, results

    def write(self, text: str) -> int:
        with self._guarded():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._guarded():
            self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    @contextlib.contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())
            if self._results and not isinstance(error, BrokenPipeError):
                raise InputError(f"The result cannot be printed: {error.strerror}. Send it elsewhere.") from None


@contextlib.contextmanager
def guarded_streams() -> Iterator[None]:
    """Standard output and error that outlive their readers."""
    out: Any = sys.stdout and _Stream(sys.stdout, results=True)
    err: Any = sys.stderr and _Stream(sys.stderr, results=False)
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        yield


@contextlib.contextmanager
def explained() -> Iterator[None]:
    """Turn what the system refuses into an error with a fix, and let SIGTERM clear up as Ctrl-C does."""
    on_main = threading.current_thread() is threading.main_thread()
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number)) if on_main else None
    try:
        try:
            yield
        finally:
            if sys.stdout:
                sys.stdout.flush()
    except MemoryError:
        raise InputError(_MEMORY_ADVICE) from None
    except (RuntimeError, ImportError, OSError) as error:
        if any(words in str(error).lower() for words in _NO_GPU_MEMORY):
            raise InputError(_GPU_MEMORY_ADVICE) from None
        if any(words in str(error).lower() for words in _NO_MEMORY):
            raise InputError(_MEMORY_ADVICE) from None
        if not isinstance(error, OSError) or error.errno is None:
            raise
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        fix = "Free some space, or write elsewhere." if full else "Check that path and its permissions."
        raise InputError(f"{error.filename or 'A file'} cannot be used: {error.strerror}. {fix}") from None
    finally:
        if on_main:
            signal.signal(signal.SIGTERM, previous)
