"""Captures that are still zipped, as phones share them."""

import contextlib
import functools
import os
import shutil
import tempfile
import zipfile
import zlib
from pathlib import Path, PurePosixPath

from voxloom.errors import InputError
from voxloom.io.files import subfolders

SUFFIXES = (".zip", ".r3d")
_SIGNS = {"odometry.csv", "keyframes", "metadata", "metadata.json"}


def is_zipped_capture(path: Path) -> bool:
    if path.suffix.lower() in SUFFIXES and path.is_file():
        with contextlib.suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
            return any(_SIGNS.intersection(PurePosixPath(name).parts[:2]) for name in archive.namelist())
    return False


def unzipped(path: Path) -> Path:
    """A temporary folder with an archive's content, which lasts as long as the process."""
    status = path.stat()
    folder = Path(_extracted(path.absolute(), status.st_size, status.st_mtime_ns).name)
    inner = subfolders(folder)
    has_files = any(each.is_file() and not each.name.startswith(".") for each in folder.iterdir())
    return inner[0] if len(inner) == 1 and not has_files else folder


@functools.cache
def _extracted(path: Path, archive_size: int, modified: int) -> tempfile.TemporaryDirectory[str]:
    """The files take the archive's time, so that what is cached of them is found by the next process."""
    folder = tempfile.TemporaryDirectory(prefix="voxloom-capture-")
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
            if size > shutil.disk_usage(folder.name).free:
                raise InputError(
                    f"{path} holds {size / 1e9:.3g} GB, which {Path(folder.name).parent} has no room for. "
                    "Unzip it elsewhere, and name the folder."
                )
            archive.extractall(folder.name)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        folder.cleanup()
        raise InputError(f"{path} is damaged or is not a ZIP archive ({error}). Copy it again.") from None
    for file in Path(folder.name).rglob("*"):
        os.utime(file, ns=(modified, modified))
    return folder
