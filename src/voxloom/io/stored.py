"""Reading the manifests and arrays that voxloom itself stored."""

import functools
import io
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from voxloom.errors import InputError
from voxloom.io.files import PathLike
from voxloom.io.text.json_file import read_json


def check_format(path: PathLike, version: int, newest: int) -> None:
    """Refuse a file that a later release stored. `newest` is the latest format that this one reads."""
    if version > newest:
        raise InputError(f"{path} has format {version}, and this version reads up to {newest}. Upgrade voxloom.")


def read_manifest(path: Path, newest: int) -> dict[str, Any]:
    """A JSON object whose `format` this version can read."""
    entries = read_json(path)
    try:
        version = int(entries["format"])
    except (KeyError, TypeError, ValueError) as error:
        raise needs_restoring(path, error) from None
    check_format(path, version, newest)
    return entries


@dataclass(frozen=True)
class Archive:
    """An `.npz` file. It is opened on first use and then held, compressed, so a read costs the same at any size."""

    path: Path

    def read(self, *keys: str) -> list[np.ndarray]:
        """Some arrays, whose checksums are verified."""
        try:
            return [np.load(io.BytesIO(self._zip.read(f"{key}.npy"))) for key in keys]
        except (KeyError, ValueError, EOFError, OSError, NotImplementedError, zipfile.BadZipFile, zlib.error) as error:
            raise needs_restoring(self.path, error) from None

    def __contains__(self, key: str) -> bool:
        return f"{key}.npy" in self._zip.NameToInfo

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return Archive, (self.path,)

    @functools.cached_property
    def _zip(self) -> zipfile.ZipFile:
        # In memory, because forked loader workers would share an open file's position.
        return zipfile.ZipFile(io.BytesIO(self.path.read_bytes()))


def needs_restoring(path: Path, cause: Exception) -> InputError:
    return InputError(f"{path} is damaged ({type(cause).__name__}: {cause}). Restore it from a copy.")
