"""NumPy's `.npy` arrays of points. Pickled objects are never loaded."""

from collections.abc import Sequence
from pathlib import Path
from tokenize import TokenError

import numpy as np
from numpy.lib import format as npy

from voxloom.errors import InputError
from voxloom.geometry.cloud import PointCloud
from voxloom.io import columns as table
from voxloom.io.files import PathLike, existing_file, list_files
from voxloom.io.limits import check_limit

_MOST_COLUMNS = 32
_COORDINATES = "coord.npy"
_SCENE_ARRAYS: dict[str, tuple[str, ...]] = {"color": table.RGB, "normal": table.NORMALS, "strength": ("intensity",)}
_SCENE_ARRAYS |= dict.fromkeys(("segment", "segment20", "segment200"), ("label",))


def read_npy(path: Path, columns: Sequence[str] | None = None) -> PointCloud:
    """Records with named fields, or numbers of shape (N, C), (H, W, C) or (C, N), with x, y and z first."""
    array = map_array(path)
    if array.dtype.names:
        check_limit("points", array.size, path)
        return table.to_cloud(path, {name: array.reshape(-1)[name] for name in array.dtype.names})
    if array.ndim == 2 and 3 <= len(array) <= _MOST_COLUMNS < array.shape[1] != len(columns or ()):
        array = array.T
    if array.ndim < 2 or array.shape[-1] < 3 or array.dtype.kind not in "iuf":
        raise InputError(f"{path} holds {array.dtype} of shape {array.shape}. Save numbers of shape (N, 3) or wider.")
    if array.ndim > 2 and array.shape[-1] > _MOST_COLUMNS and columns is None:
        raise InputError(f"{path} has shape {array.shape}, which is not a cloud. Save an array of shape (N, 3).")
    check_limit("points", array.size // array.shape[-1], path)
    named = table.name_columns(path, list(array.reshape(-1, array.shape[-1]).T), columns)
    beside = (
        _columns_beside(path, array.size // array.shape[-1]) if path.name == _COORDINATES and columns is None else {}
    )
    return table.to_cloud(path, named | beside, {"headerless": columns is None and not beside})


def is_part_of_a_scene(path: Path) -> bool:
    """Whether a file is one of the arrays that are read with the `coord.npy` beside it."""
    return path.suffix == ".npy" and path.name != _COORDINATES and (path.parent / _COORDINATES).exists()


def _columns_beside(path: Path, count: int) -> table.Columns:
    """Pointcept keeps a scene as a folder, with a file for each array."""
    found: table.Columns = {}
    for file in filter(is_part_of_a_scene, list_files(path.parent, [".npy"])):
        array, names = map_array(file), _SCENE_ARRAYS.get(file.stem, (file.stem,))
        if array.shape[:1] == (count,) and array.size == count * len(names):
            for name, values in zip(names, array.reshape(count, len(names)).T, strict=True):
                found[file.stem if name in found else name] = values
        elif file.stem in _SCENE_ARRAYS:
            raise InputError(f"{file} has shape {array.shape}, but {path.name} has {count} points. Export it again.")
        elif array.shape[:1] == (count,):
            found[file.stem] = array
    return found


def map_array(path: PathLike) -> np.ndarray:
    """A read-only view of the array in a file, which costs no memory until it is used."""
    try:
        array = npy.open_memmap(existing_file(path), "r")
    except (OSError, ValueError, TypeError, SyntaxError, OverflowError, TokenError) as error:
        raise InputError(
            f"{path} is cut short, holds pickled objects, or is not a NumPy array ({str(error)[:200]}). "
            "Write a plain array with numpy.save."
        ) from None
    if array.offset + array.nbytes < Path(path).stat().st_size:
        raise InputError(f"{path} holds more than its shape, {array.shape}, calls for. Save one array in it.")
    return np.asarray(array)


def write_npy(path: Path, cloud: PointCloud) -> None:
    """An (N, 3) array of bare points; or, with colours or fields, records that name them."""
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
