"""Keeping two processes from writing the same thing."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import filelock

from voxloom.errors import InputError
from voxloom.io.files import hidden_beside, write_failure

LOCK_SUFFIX = ".lock"


@contextlib.contextmanager
def holding(path: Path, *, wait: bool = False, busy: str | None = None) -> Iterator[None]:
    """Be the only process to write a file or a folder. The system lets go if the process dies.

    Folders that had to be made for the lock are removed again, unless something was written in them. Forked
    children do not keep the lock. `busy` is what a second process is told, where the usual words do not fit.
    """
    made = [folder for folder in path.absolute().parents if not folder.exists()]
    lock_file = hidden_beside(path, LOCK_SUFFIX)
    lock = filelock.FileLock(lock_file, blocking=wait)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise InputError(busy or f"Another process is writing {path}. Wait for it, or choose another output.") from None
    except OSError as error:
        raise write_failure(path, error) from None
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            lock_file.unlink()
        lock.release()
        for folder in made:
            with contextlib.suppress(OSError):
                folder.rmdir()
