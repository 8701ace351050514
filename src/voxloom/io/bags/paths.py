"""Which paths are bags, and which files make one up."""

from pathlib import Path

from voxloom.io.files import existing_file, list_files
from voxloom.io.points import READERS

SUFFIXES = (".bag", ".bag.active", ".mcap", ".db3")
"""ROS 1 calls a bag `.bag.active` until it is closed."""
_COMPRESSED_WHOLE = (".mcap.zstd", ".db3.zstd")


def is_bag(path: Path) -> bool:
    """Whether a path is a bag's file, or a folder of such files and of no clouds."""
    if not path.is_dir():
        return path.name.lower().endswith(SUFFIXES)
    clouds = READERS.keys() - {".txt", ".csv"}
    return bool(list_files(path, SUFFIXES + _COMPRESSED_WHOLE)) and not list_files(path, clouds)


def files_of(path: Path) -> list[Path]:
    """The files of a bag, in the order of recording."""
    return list_files(path, SUFFIXES) or list_files(path, _COMPRESSED_WHOLE) if path.is_dir() else [existing_file(path)]


def is_compressed_whole(file: Path) -> bool:
    """Whether only the `metadata.yaml` beside a file can open it."""
    return file.name.lower().endswith(_COMPRESSED_WHOLE)
