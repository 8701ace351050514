"""Reading the manifests and arrays that voxloom itself stored."""

import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from voxloom.errors import InputError
from voxloom.io.files import PathLike, existing_file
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


def read_arrays(path: Path, keys: Iterable[str]) -> list[np.ndarray]:
    """Some arrays of an `.npz` file, whose checksums are verified."""
    with existing_file(path).open("rb") as file:
        try:
            archive = np.lib.npyio.NpzFile(file)
            return [archive[key] for key in keys]
        except (KeyError, ValueError, EOFError, OSError, NotImplementedError, zipfile.BadZipFile, zlib.error) as error:
            raise needs_restoring(path, error) from None


def needs_restoring(path: Path, cause: Exception) -> InputError:
    return InputError(f"{path} is damaged ({type(cause).__name__}: {cause}). Restore it from a copy.")
