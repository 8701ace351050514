"""Folders that appear whole or not at all."""

import contextlib
import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path

from voxloom.io.files import write_failure

_UNFINISHED = ".unfinished"


def is_vacant(path: Path) -> bool:
    """Whether a folder can be made here without displacing anything."""
    return not path.exists() or (path.is_dir() and not _contents(path))


def _contents(folder: Path) -> list[Path]:
    return [each for each in folder.iterdir() if each.name != ".DS_Store" and each.suffix != _UNFINISHED]


@contextlib.contextmanager
def atomic_folder(path: Path, last: str) -> Iterator[Path]:
    """A hidden folder to fill, which then takes a vacant `path` in one step.

    The working folder, a mounted volume or one with clutter is filled instead, with the file `last` last.
    """
    path = path.resolve()
    fixed = path.is_dir() and (os.path.ismount(path) or path.samefile(".") or any(path.iterdir()))
    temporary = (path if fixed else path.parent) / f".{path.name[:50]}.{secrets.token_hex(4)}{_UNFINISHED}"
    try:
        temporary.mkdir(parents=True)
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
