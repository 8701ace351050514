"""Folders that appear whole or not at all."""

import contextlib
import errno
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from voxloom.io.files import hidden_beside, write_failure
from voxloom.io.locks import LOCK_SUFFIX, holding

_STAGE, _UNFINISHED = "voxloom", ".unfinished"


def is_vacant(path: Path) -> bool:
    """Whether a folder can be made here without displacing anything."""
    return not path.exists() or (path.is_dir() and not _contents(path))


def _contents(folder: Path) -> list[Path]:
    clutter = (".DS_Store", f".{_STAGE}{_UNFINISHED}", f".{_STAGE}{LOCK_SUFFIX}")
    return [each for each in folder.iterdir() if each.name not in clutter]


@contextlib.contextmanager
def atomic_folder(path: Path, last: str) -> Iterator[Path]:
    """A hidden folder to fill, which then takes a vacant `path` in one step.

    The working folder, a mounted volume or one with clutter is filled instead, with the file `last` last.
    """
    path = path.resolve()
    fixed = path.is_dir() and (os.path.ismount(path) or path.samefile(".") or any(path.iterdir()))
    anchor = path / _STAGE if fixed else path
    temporary = hidden_beside(anchor, _UNFINISHED)
    with holding(anchor):
        shutil.rmtree(temporary, ignore_errors=True)  # That of a process that was killed.
        try:
            temporary.mkdir()
            yield temporary
            if fixed:
                _move_in(temporary, path, last)
            else:
                if path.is_dir():
                    path.rmdir()  # It fails unless the folder is still empty.
                temporary.rename(path)
        except OSError as error:
            raise write_failure(path, error) from None
        finally:
            shutil.rmtree(temporary, ignore_errors=True)


def _move_in(source: Path, folder: Path, last: str) -> None:
    if _contents(folder):
        raise OSError(errno.ENOTEMPTY, os.strerror(errno.ENOTEMPTY))
    with contextlib.ExitStack() as undo:
        for each in sorted(source.iterdir(), key=lambda each: (each.name == last, each.is_file())):
            undo.callback(each.rename(folder / each.name).rename, each)
        undo.pop_all()
