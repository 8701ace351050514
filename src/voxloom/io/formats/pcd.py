"""The Point Cloud Library's PCD files: text, binary and compressed."""

import struct
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

from voxloom.errors import InputError
from voxloom.geometry.cloud import PointCloud
from voxloom.io import columns as table
from voxloom.io.header_metadata import AT_THE_ORIGIN, apply_notes, as_viewpoint, is_organised, own_comments, write_notes
from voxloom.io.limits import check_limit
from voxloom.io.text.numbers import CUT_SHORT, damaged, decode, excerpt, parse_records, to_count
from voxloom.ops.lzf import decompress

_KEYWORDS = ("VERSION", "FIELDS", "COLUMNS", "SIZE", "TYPE", "COUNT", "WIDTH", "HEIGHT", "VIEWPOINT", "POINTS", "DATA")
_TYPES = ("f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8")
_NORMALS = {"nx": "normal_x", "ny": "normal_y", "nz": "normal_z"}
_PADDING = "_"
_WIDEST = 2**16
_WIDEST_ROW = 2**24
_EXAMPLES = 1000


@dataclass(frozen=True)
class _Header:
    record: np.dtype
    padding: list[str]
    points: int
    height: int
    viewpoint: tuple[float, ...]
    encoding: str
    lines: int
    comments: list[str]


def read_pcd(path: Path) -> PointCloud:
    """Every row of a PCD file. An organised one keeps its NaN rows, and its shape when it is written again."""
    with path.open("rb") as file:
        header = _read_header(path, file)
        read = {"ascii": _read_text, "binary": _read_binary, "binary_compressed": _read_compressed}[header.encoding]
        columns = read(path, file, header)
    columns = _unpack_colors({name: values for name, values in columns.items() if name not in header.padding})
    metadata = {"pcd_rows": (header.points, header.height), "viewpoint": header.viewpoint}
    return apply_notes(table.to_cloud(path, columns, metadata), header.comments)


def _read_header(path: Path, file: BinaryIO) -> _Header:
    entries: dict[str, tuple[int, list[str]]] = {}
    comments, number = [], 0
    while "DATA" not in entries:
        line, number = decode(file.readline(2**20)), number + 1
        keyword, *words = line.split() or ["#"]
        if not line:
            raise damaged(path, f"line {number}", "the header ends without a DATA line", CUT_SHORT)
        if keyword.startswith("#"):
            comments.append(line.strip().lstrip("# "))
        elif keyword.upper() in _KEYWORDS and words:
            entries[keyword.upper().replace("COLUMNS", "FIELDS")] = number, words
        else:
            raise damaged(path, f"line {number}", f"{excerpt(line)} is not a valid line of a PCD header")
    encoding = entries["DATA"][1][0].lower()
    if encoding not in ("ascii", "binary", "binary_compressed"):
        raise damaged(path, f"line {number}", f"DATA is {excerpt(encoding)}, not ascii, binary or binary_compressed")
    try:
        viewpoint = as_viewpoint(entries["VIEWPOINT"][1])
    except (KeyError, ValueError):  # Some writers fill the line with zeros.
        viewpoint = AT_THE_ORIGIN
    comments = [each for each in comments if not each.startswith((".PCD", "PCD v"))]
    return _Header(*_record(path, entries), *_shape(path, entries), viewpoint, encoding, number, comments)


def _shape(path: Path, entries: dict[str, tuple[int, list[str]]]) -> tuple[int, int]:
    given = {key: to_count(path, at, words[0]) for key, (at, words) in entries.items() if key in _KEYWORDS[6:8]}
    height = given.get("HEIGHT", 1)
    if "POINTS" not in entries:
        if "WIDTH" not in given:
            raise damaged(path, "header", "there is neither a POINTS nor a WIDTH line")
        return given["WIDTH"] * height, height
    line, words = entries["POINTS"]
    points = to_count(path, line, words[0])
    if given.get("WIDTH", 0) * height not in (0, points):
        raise damaged(path, f"line {line}", f"POINTS is {points}, but WIDTH x HEIGHT is {given['WIDTH']} x {height}")
    return points, height


def _record(path: Path, entries: dict[str, tuple[int, list[str]]]) -> tuple[np.dtype, list[str]]:
    """The type of a row, and which of its fields are only padding."""
    if "FIELDS" not in entries:
        raise damaged(path, "header", "there is no FIELDS line")
    line, names = entries["FIELDS"]
    defaults = {"SIZE": "4", "TYPE": "F", "COUNT": "1"}
    lists = {key: entries.get(key, (line, [default] * len(names))) for key, default in defaults.items()}
    for key, (at, words) in lists.items():
        if len(words) != len(names):
            raise damaged(path, f"line {at}", f"{key} has {len(words)} entries for {len(names)} fields")
    record: dict[str, tuple[str, tuple[int, ...]]] = {}
    for name, size, kind, count in zip(names, *(words for _, words in lists.values()), strict=True):
        width = to_count(path, lists["COUNT"][0], count)
        if kind.lower() + size not in _TYPES or not 0 < width < _WIDEST:
            raise damaged(path, "header", f"{excerpt(name)} cannot have TYPE {kind}, SIZE {size} and COUNT {count}")
        record[table.unused_name(name, record)] = f"<{kind.lower()}{size}", (width,) if width > 1 else ()
    if sum(np.dtype(kind).itemsize for kind in record.values()) > _WIDEST_ROW:
        raise damaged(path, "header", f"a point cannot have more than {_WIDEST_ROW} bytes")
    padding = [stored for stored, name in zip(record, names, strict=True) if name == _PADDING]
    return np.dtype([(name, *kind) for name, kind in record.items()]), padding


def _read_text(path: Path, file: BinaryIO, header: _Header) -> table.Columns:
    if header.points <= path.stat().st_size:
        check_limit("points", header.points, path)
    names, line = header.record.names or (), header.lines + 1
    as_doubles = np.dtype([(name, "f8", header.record[name].shape) for name in names])
    # A double cannot hold a timestamp in nanoseconds.
    exact = np.dtype([(n, header.record[n] if header.record[n].base in ("i8", "u8") else as_doubles[n]) for n in names])
    parts = [np.empty(0, exact)]
    examples: list[list[str]] = []
    while block := file.readlines(2**24):
        lines = decode(b"".join(block).strip(b"\0")).splitlines()
        parts.append(parse_records(path, lines, line, exact))
        line += len(lines)
        examples = examples or [words for words in map(str.split, lines[:_EXAMPLES]) if words]
    rows = np.concatenate(parts)
    if len(rows) != header.points:
        fix = CUT_SHORT if len(rows) < header.points else "Correct the header, or export it again."
        raise InputError(f"{path} promises {header.points} points, but holds {len(rows)}. {fix}")
    # Some writers print the bits of a packed colour as a whole number. PCL's 4.2108e+06 is the float with those bits.
    packed = [name for name in names if name.lower() in ("rgb", "rgba") and table.holds("u4", rows[name])]
    places = {name: field[1] // 8 for name, field in (exact.fields or {}).items()}
    packed = [name for name in packed if not any("e" in words[places[name]].lower() for words in examples)]
    return {n: table.as_declared(n, rows[n], np.dtype("u4") if n in packed else header.record[n].base) for n in names}


def _read_binary(path: Path, file: BinaryIO, header: _Header) -> table.Columns:
    size, record = path.stat().st_size, header.record.itemsize
    held = (size - file.tell()) // record
    facts = f"{path} promises {header.points} points of {record} bytes, but its {size} bytes hold {held}."
    if held < header.points:
        raise InputError(f"{facts} {CUT_SHORT}")
    check_limit("points", header.points, path)
    rows = np.fromfile(file, header.record, header.points)
    if held > header.points and file.read(2**20).strip(b"\0\r\n "):  # PCL pads its files with zeros.
        raise InputError(f"{facts} Correct the header, or export it again.")
    return {name: rows[name] for name in header.record.names or ()}


def _read_compressed(path: Path, file: BinaryIO, header: _Header) -> table.Columns:
    """The fields lie one after another, not interleaved, and are compressed as one LZF stream."""
    place, names = f"byte {file.tell()}", header.record.names or ()
    packed, size = struct.unpack("<II", file.read(8).ljust(8, b"\0"))
    if size != header.points * header.record.itemsize:
        names = tuple(name for name in names if name not in header.padding)
    if size != header.points * sum(header.record[name].itemsize for name in names):
        cause = f"the data unpacks to {size} bytes, not to {header.points} points of {header.record.itemsize}"
        raise damaged(path, place, cause, CUT_SHORT)
    if packed > (left := path.stat().st_size - file.tell()):
        raise damaged(path, place, f"{packed} compressed bytes are promised, but {left} follow", CUT_SHORT)
    check_limit("points", header.points, path)
    data = decompress(np.fromfile(file, np.uint8, packed), size)
    if data is None:
        raise damaged(path, place, "the compressed data is damaged", "Copy or export it again.")
    columns, at = {}, 0
    for name in names:
        kind, end = header.record[name], at + header.points * header.record[name].itemsize
        columns[name], at = data[at:end].view(kind.base).reshape(-1, *kind.shape), end
    return {name: values if name.lower() in ("x", "y", "z") else values.copy() for name, values in columns.items()}


def _unpack_colors(columns: table.Columns) -> table.Columns:
    for name, values in columns.items():
        if name.lower() in ("rgb", "rgba") and values.ndim == 1 and values.itemsize == 4:
            blue, green, red, alpha = values[:, None].view(np.uint8).T
            channels = {"red": red, "green": green, "blue": blue} | ({"alpha": alpha} if len(name) == 4 else {})
            if not channels.keys() & columns.keys():
                return {key: each for key, each in columns.items() if key != name} | channels
    return columns


def write_pcd(path: Path, cloud: PointCloud) -> None:
    """Binary PCD where float32 holds the coordinates and normals exactly.

    Otherwise it is text with every digit, because Open3D reads binary doubles as zeros.
    """
    axes, precision = table.coordinate_columns(cloud)
    layout, types = table.Layout(axes), dict.fromkeys(axes, precision)
    fields = dict(table.numeric_fields(cloud))
    if cloud.colors is not None:
        packed = np.zeros((len(cloud), 4), np.uint8)
        packed[:, 2::-1] = table.quantise(cloud.colors)
        if "alpha" in fields and fields["alpha"].dtype == np.uint8 and fields["alpha"].ndim == 1:
            packed[:, 3] = fields.pop("alpha")
            layout.columns["rgba"] = packed.view("<u4")[:, 0]
        else:
            layout.columns["rgb"] = packed.view("<f4")[:, 0]
    for name, values in fields.items():
        stored = _NORMALS.get(name) or table.header_word(name)
        layout.add(name, stored, values, split=values.shape[1:] == (1,), reserved=("rgb", "rgba", *table.RGB))
    normals = {name: layout.columns[name] for name in _NORMALS.values() if name in layout.columns}
    types |= {name: "f4" if table.holds("f4", each) else "f8" for name, each in normals.items() if each.itemsize == 8}
    as_text = "f8" in types.values()
    if as_text and "rgb" in layout.columns:
        layout.columns["rgb"] = layout.columns["rgb"].view("<u4")
    header = _new_header(cloud, layout, types, "ascii" if as_text else "binary")
    with path.open("wb") as file:
        file.write(header.encode())
        if as_text:
            _write_text(file, layout.columns)
        else:
            table.write_records(file, layout.columns, types)


def _write_text(file: BinaryIO, columns: table.Columns) -> None:
    flat = [part for values in columns.values() for part in (values.T if values.ndim > 1 else [values])]
    template = " ".join("%.9g" if each.dtype == np.float32 else "%r" for each in flat) + "\n"
    for rows in table.blocks(len(flat[0])):
        file.write("".join(map(template.__mod__, zip(*(each[rows].tolist() for each in flat), strict=True))).encode())


def _new_header(cloud: PointCloud, layout: table.Layout, types: dict[str, str], encoding: str) -> str:
    kinds = [types.get(name, values.dtype.str[1:]) for name, values in layout.columns.items()]
    height = cloud.metadata["pcd_rows"][1] if is_organised(cloud.metadata, len(cloud)) else 1
    viewpoint = (repr(float(each)).removesuffix(".0") for each in cloud.metadata.get("viewpoint", AT_THE_ORIGIN))
    notes = write_notes(cloud, layout.renamed, held=("comments", "viewpoint", "pcd_rows"))
    header = [
        "# .PCD v0.7 - Point Cloud Data file format",
        *(f"# {note}" for note in (*own_comments(cloud), *notes)),
        "VERSION 0.7",
        f"FIELDS {' '.join(layout.columns)}",
        f"SIZE {' '.join(kind[1] for kind in kinds)}",
        f"TYPE {' '.join(kind[0].upper() for kind in kinds)}",
        f"COUNT {' '.join(str(int(np.prod(values.shape[1:]))) for values in layout.columns.values())}",
        f"WIDTH {len(cloud) // height}",
        f"HEIGHT {height}",
        f"VIEWPOINT {' '.join(viewpoint)}",
        f"POINTS {len(cloud)}",
        f"DATA {encoding}\n",
    ]
    return "\n".join(header)
