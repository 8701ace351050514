"""PLY point clouds."""

from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from voxloom.errors import InputError
from voxloom.geometry.cloud import PointCloud

_TYPES = {"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4"}
_TYPES |= {"float": "f4", "double": "f8"}
_ORDERS: dict[str, Any] = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
_RGB = ("red", "green", "blue")


def read_ply(path: Path) -> PointCloud:
    """The vertices of a PLY file, with all their properties."""
    with path.open("rb") as file:
        try:
            encoding, count, record = _read_header(file)
            if encoding == "ascii":
                rows = np.loadtxt(file, record, max_rows=count, ndmin=1)
            else:
                rows = np.fromfile(file, record, min(count, path.stat().st_size // record.itemsize))
            columns = {name: rows[name].astype(record[name].newbyteorder("=")) for name in record.names or ()}
            xyz = np.stack([columns.pop(axis) for axis in "xyz"], axis=1)
        except (ValueError, KeyError, IndexError, TypeError, ZeroDivisionError) as error:
            raise InputError(f"{path} is not a well-formed PLY cloud ({error}). Export it again.") from None
    if len(rows) != count:
        raise InputError(f"{path} promises {count} points but holds {len(rows)}. It is cut short: copy it again.")
    colors = None
    if all(name in columns for name in _RGB):
        colors = np.stack([columns.pop(name) for name in _RGB], axis=1)
        colors = colors / np.iinfo(colors.dtype).max if colors.dtype.kind == "u" else colors
    return PointCloud(xyz, colors, columns)


def _read_header(file: BinaryIO) -> tuple[str, int, np.dtype]:
    if file.readline().strip() != b"ply":
        raise ValueError("it does not start with 'ply'")
    encoding, element, count = "", "", 0
    properties: list[tuple[str, str]] = []
    for line in file:
        keyword, *words = line.decode(errors="replace").split() or [""]
        if keyword == "end_header":
            return encoding, count, np.dtype(properties).newbyteorder(_ORDERS[encoding])
        if keyword == "format":
            encoding = words[0]
        elif keyword == "element":
            element = words[0]
            count = int(words[1]) if element == "vertex" else count
        elif keyword == "property" and element == "vertex":
            properties.append((words[1], _TYPES.get(words[0], words[0])))
    raise ValueError("its header never ends")


def write_ply(path: Path, cloud: PointCloud) -> None:
    """Binary PLY, in float32 where that loses nothing."""
    xyz = cloud.xyz.numpy()
    narrow = xyz.astype(np.float32)
    columns = dict(zip("xyz", (narrow if np.array_equal(narrow, xyz, equal_nan=True) else xyz).T, strict=True))
    if cloud.colors is not None:
        columns |= dict(zip(_RGB, (cloud.colors.numpy().T * 255).round().astype(np.uint8), strict=True))
    names = {code: name for name, code in _TYPES.items()}
    for name, values in cloud.fields.items():
        fits = values.dtype.kind in "biu" and np.array_equal(values, values.astype(np.int32))
        columns[name] = values if values.dtype.str[1:] in names else values.astype(np.int32 if fits else np.float64)
    rows = np.rec.fromarrays(list(columns.values()), [(name, "<" + v.dtype.str[1:]) for name, v in columns.items()])
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(cloud)}"]
    header += [f"property {names[values.dtype.str[1:]]} {name}" for name, values in columns.items()]
    path.write_bytes("\n".join([*header, "end_header\n"]).encode() + rows.tobytes())
