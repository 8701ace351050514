"""Folders that appear whole or not at all."""

import contextlib
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path

from voxloom.io.files import write_failure


def is_vacant(path: Path) -> bool:
    """Whether a folder can be made here without displacing anything."""
    return not path.exists() or (path.is_dir() and all(each.name == ".DS_Store" for each in path.iterdir()))


@contextlib.contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """A hidden folder to fill, which then takes a vacant `path` in one step."""
    path = path.resolve()
    temporary = path.parent / f".{path.name[:100]}.{secrets.token_hex(4)}.unfinished"
    try:
        temporary.mkdir(parents=True)
        yield temporary
        if path.is_dir():
            (path / ".DS_Store").unlink(missing_ok=True)
            path.rmdir()  # It fails unless the folder is still empty.
        temporary.rename(path)
    except OSError as error:
        raise write_failure(path, error) from None
    finally:
        shutil.rmtree(temporary, ignore_errors=True)
