"""NumPy's `.npy` arrays of points. Pickled objects are never loaded."""

import math
from collections.abc import Sequence
from pathlib import Path
from tokenize import TokenError

import numpy as np
from numpy.lib import format as npy

from voxloom.errors import InputError
from voxloom.geometry.cloud import PointCloud
from voxloom.io import columns as table
from voxloom.io.limits import check_limit
from voxloom.io.text.numbers import CUT_SHORT

_MOST_COLUMNS = 32


def read_npy(path: Path, columns: Sequence[str] | None = None) -> PointCloud:
    """Records with named fields, or numbers of shape (N, C), (H, W, C) or (C, N), with x, y and z first."""
    array = _load(path)
    if array.dtype.names:
        return table.to_cloud(path, {name: array.reshape(-1)[name] for name in array.dtype.names})
    if array.ndim == 2 and 3 <= len(array) <= _MOST_COLUMNS < array.shape[1] != len(columns or ()):
        array = array.T
    if array.ndim < 2 or array.shape[-1] < 3 or array.dtype.kind not in "iuf":
        raise InputError(f"{path} holds {array.dtype} of shape {array.shape}. Save numbers of shape (N, 3) or wider.")
    if array.ndim > 2 and array.shape[-1] > _MOST_COLUMNS and columns is None:
        raise InputError(f"{path} has shape {array.shape}, which is not a cloud. Save an array of shape (N, 3).")
    named = table.name_columns(path, list(array.reshape(-1, array.shape[-1]).T), columns)
    return table.to_cloud(path, named, {"headerless": columns is None})


def _load(path: Path) -> np.ndarray:
    with path.open("rb") as file:
        try:
            read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
            shape, _, kind = read_header(file)
            if kind.hasobject:
                raise InputError(f"{path} holds pickled objects, which could run code. Save a plain array instead.")
            promised, held = math.prod(shape) * kind.itemsize, path.stat().st_size - file.tell()
            if promised != held:
                fix = CUT_SHORT if held < promised else "Save one array in it."
                raise InputError(f"{path} promises {promised} bytes for shape {shape}, but holds {held}. {fix}")
            check_limit("points", math.prod(shape if kind.names else shape[:-1]), path)
            return np.load(path, allow_pickle=False)
        except InputError:
            raise
        except (ValueError, TypeError, SyntaxError, TokenError) as error:
            raise InputError(f"{path} is not a NumPy array ({str(error)[:200]}). Write it with numpy.save.") from None


def write_npy(path: Path, cloud: PointCloud) -> list[str]:
    """An (N, 3) array of bare points; or, with colours or fields, records that name them. Returns what was lost."""
    layout = table.Layout(dict(zip("xyz", cloud.xyz.T, strict=True)))
    if cloud.colors is not None:
        layout.columns |= dict(zip(table.RGB, cloud.colors.T, strict=True))
    for name, values in cloud.fields.items():
        layout.add(name, name or "field", values.astype(str) if values.dtype.hasobject else values, split=False)
    array = cloud.xyz
    if len(layout.columns) > 3:
        array = np.empty(len(cloud), [(name, each.dtype, each.shape[1:]) for name, each in layout.columns.items()])
        for name, values in layout.columns.items():
            array[name] = values
    with path.open("wb") as file:
        np.save(file, array, allow_pickle=False)
    return []
