"""The PLY container: a header, then tables whose properties are numbers or lists."""

import itertools
import logging
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from voxloom.errors import InputError
from voxloom.io.columns import as_declared, holds, unused_name, write_records
from voxloom.io.limits import check_limit
from voxloom.io.text.numbers import CUT_SHORT, damaged, decode, excerpt, numbered_words, parse_numbers, to_count

_log = logging.getLogger(__name__)

_TYPES = {"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4"}
_TYPES |= {"float": "f4", "double": "f8"}
_TYPE_NAMES = {code: name for name, code in _TYPES.items()}
_ALL_TYPES = _TYPES | {np.dtype(code).name: code for code in (*_TYPES.values(), "i8", "u8", "f2")}
_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
_USUAL_HEADER, _LONGEST_HEADER = 2**20, 2**26
"""The notes on thousands of scans or groups take megabytes."""


class Ragged(NamedTuple):
    """A list for each row."""

    sizes: np.ndarray
    items: np.ndarray


Table = dict[str, np.ndarray | Ragged]


@dataclass
class _Element:
    name: str
    count: int
    types: dict[str, tuple[np.dtype | None, np.dtype]] = field(default_factory=dict)
    """For each property, the type of its length if it is a list, and the type of its values."""


@dataclass
class _Header:
    size: int
    lines: int
    encoding: str = ""
    elements: list[_Element] = field(default_factory=list)
    comments: list[str] = field(default_factory=list)


class _Mismatch(Exception):
    """The data does not fit the header."""


def read_elements(path: Path) -> tuple[dict[str, Table], list[str]]:
    """Every table of a PLY file by its name, and the comments."""
    with path.open("rb") as file:
        start = file.read(_USUAL_HEADER)
        if b"end_header" not in start[:-16]:
            start += file.read(_LONGEST_HEADER)
        header = _read_header(path, start)
        for element in header.elements:
            if element.count <= path.stat().st_size:  # A larger count is damage, and is reported as that.
                check_limit("points", element.count, path)
        file.seek(header.size)
        text = file.read().rstrip(b"\0\x1a") if header.encoding == "ascii" else None
        # Text becomes a stream of doubles, which the same code then takes apart.
        data = np.fromfile(file, np.uint8) if text is None else parse_numbers(path, text, header.lines + 1)
    try:
        tables, rest = _read_tables(header, data.view(np.uint8))
    except _Mismatch as error:
        if text is not None:
            _find_odd_line(path, header, text)
        raise InputError(f"{path} ({path.stat().st_size} bytes) {error}") from None
    counts = " and ".join(f"{each.count} of '{each.name}'" for each in header.elements) or "nothing"
    surplus = f"{path} holds more data than its header declares ({counts})."
    if text is not None and len(rest):  # Text that was edited by hand often does, and other programs read it.
        _find_odd_line(path, header, text)
        _log.warning("%s Its last %d numbers are not read.", surplus, rest.size // data.itemsize)
    elif rest.tobytes().strip(b"\0\r\n\t \x1a"):
        raise InputError(f"{surplus} Correct the header, or export it again.")
    return tables, header.comments


def _read_header(path: Path, start: bytes) -> _Header:
    if not re.match(rb"(\xef\xbb\xbf)?\s*ply\s", start, re.IGNORECASE):
        raise damaged(path, "line 1", "a PLY file starts with 'ply'", "Check that its suffix names its real format.")
    end = re.search(rb"[\r\n][ \t]*end_header[ \t]*(\r\n|\n|\r|\Z)", start)
    if end is None:
        raise damaged(path, f"byte {len(start)}", "the header has no 'end_header'", CUT_SHORT)
    lines = re.split(r"\r\n?|\n", decode(start[: end.start()]))
    header = _Header(end.end(), len(start[: end.end()].splitlines()))
    for number, line in enumerate(lines[1:], 2):
        try:
            _read_line(path, header, number, line)
        except (KeyError, IndexError):
            raise damaged(path, f"line {number}", f"{excerpt(line)} is not a valid line of a PLY header") from None
    if not header.encoding:
        raise damaged(path, "header", "there is no 'format' line")
    return header


def _read_line(path: Path, header: _Header, number: int, line: str) -> None:
    keyword, *words = line.split() or [""]
    if keyword == "comment":
        header.comments.append(line.strip().removeprefix("comment").strip())
    elif keyword == "obj_info":
        header.comments.append(line.strip())
    elif keyword == "format":
        header.encoding = {name: name for name in _ORDERS}[words[0].lower()]
    elif keyword == "element":
        name = unused_name(words[0].lower(), [each.name for each in header.elements])
        header.elements.append(_Element(name, to_count(path, number, words[1])))
    elif keyword == "property":
        types = header.elements[-1].types
        length = np.dtype(_ALL_TYPES[words[1]]) if words[0] == "list" else None
        kind, *name_words = words if length is None else words[2:] or [""]
        if not name_words or (length is not None and length.kind == "f"):
            raise KeyError(line)
        types[unused_name(" ".join(name_words), types)] = length, np.dtype(_ALL_TYPES[kind])


def _read_tables(header: _Header, data: np.ndarray) -> tuple[dict[str, Table], np.ndarray]:
    """The tables, and the bytes that are left over."""
    is_text = header.encoding == "ascii"

    def stored(kind: np.dtype) -> np.dtype:
        return np.dtype("f8") if is_text else np.dtype(_ORDERS[header.encoding] + kind.str[1:])

    tables, at = {}, 0
    for element in header.elements:
        types = {name: (a if a is None else stored(a), stored(b)) for name, (a, b) in element.types.items()}
        table, at = _read_table(_Element(element.name, element.count, types), data, at)
        tables[element.name] = {n: _as_declared(n, each, element) if is_text else each for n, each in table.items()}
    return tables, data[at:]


def _read_table(element: _Element, data: np.ndarray, at: int) -> tuple[Table, int]:
    """An element's properties, and where the next element starts."""
    least = sum((kind if length is None else length).itemsize for length, kind in element.types.values())
    if not least:
        return {}, at
    if element.count * least > len(data) - at:
        raise _cut(element, (len(data) - at) // least)
    return _read_uniform(element, data, at) or _read_ragged(element, data, at)


def _cut(element: _Element, held: int) -> _Mismatch:
    return _Mismatch(f"promises {element.count} of '{element.name}', but holds at most {held}. {CUT_SHORT}")


def _read_uniform(element: _Element, data: np.ndarray, at: int) -> tuple[Table, int] | None:
    """A table in which every row has the lists' lengths of the first, or None if it is not one."""
    lengths = iter(_walk(element, data, at, min(element.count, 1))[0])
    widths = {name: next(lengths, 0) for name, (length, _) in element.types.items() if length is not None}
    if 8 * sum(widths.values()) >= 2**30:  # More than one NumPy type can describe.
        return None
    record: list[tuple] = []
    for name, (length, kind) in element.types.items():
        record += [(name, kind)] if length is None else [(f"{name}\n", length), (name, kind, (widths[name],))]
    end = at + element.count * np.dtype(record).itemsize
    if end > len(data):
        return None
    rows = data[at:end].view(np.dtype(record))
    if any((rows[f"{name}\n"] != width).any() for name, width in widths.items()):
        return None
    lists = {name: Ragged(np.full(len(rows), width), rows[name].reshape(-1)) for name, width in widths.items()}
    return {name: lists.get(name, rows[name]) for name in element.types}, end


def _walk(element: _Element, data: np.ndarray, at: int, rows: int) -> tuple[list[int], int]:
    """The lengths of all the lists in some rows, and where those rows end."""
    steps = [(None if a is None else _unpacker(a), b.itemsize) for a, b in element.types.values()]
    lengths, view = [], data.data
    for row in range(rows):
        for counter, size in steps:
            if counter is None:
                at += size
                continue
            if at + counter.size > len(view):
                raise _cut(element, row)
            (length,) = counter.unpack_from(view, at)
            if not (length >= 0 and length % 1 == 0):
                raise _Mismatch(f"has a list of {length} items in '{element.name}' {row + 1}. Export it again.")
            lengths.append(int(length))
            at += counter.size + int(length) * size
        if at > len(view):
            raise _cut(element, row)
    return lengths, at


def _unpacker(kind: np.dtype) -> struct.Struct:
    letter = "d" if kind.kind == "f" else {1: "b", 2: "h", 4: "i", 8: "q"}[kind.itemsize]
    return struct.Struct(kind.str[0].replace("|", "<") + (letter.upper() if kind.kind == "u" else letter))


def _read_ragged(element: _Element, data: np.ndarray, at: int) -> tuple[Table, int]:
    lengths, end = _walk(element, data, at, element.count)
    names = [name for name, (length, _) in element.types.items() if length is not None]
    sizes = dict(zip(names, np.array(lengths).reshape(element.count, -1).T, strict=True))
    spans = {
        name: np.full(element.count, kind.itemsize) if length is None else length.itemsize + sizes[name] * kind.itemsize
        for name, (length, kind) in element.types.items()
    }
    row_spans = np.sum(list(spans.values()), axis=0)
    starts = at + row_spans.cumsum() - row_spans
    table: Table = {}
    for name, (length, kind) in element.types.items():
        at_any_byte = np.ndarray(max(len(data) - kind.itemsize + 1, 0), kind, data, strides=(1,))
        if length is None:
            table[name] = at_any_byte[starts]
        else:
            count = sizes[name]
            firsts = np.repeat(starts + length.itemsize - (count.cumsum() - count) * kind.itemsize, count)
            table[name] = Ragged(count, at_any_byte[firsts + np.arange(count.sum()) * kind.itemsize])
        starts = starts + spans[name]
    return table, end


def _as_declared(name: str, values: np.ndarray | Ragged, element: _Element) -> np.ndarray | Ragged:
    kind = element.types[name][1]
    if isinstance(values, Ragged):
        return Ragged(values.sizes, as_declared(name, values.items, kind))
    return as_declared(name, values, kind)


def _find_odd_line(path: Path, header: _Header, text: bytes) -> None:
    """Raise an error for the first line of text that does not hold one row."""
    lines = numbered_words(text, header.lines + 1)
    for element in (each for each in header.elements if each.types):
        for _, (number, words) in zip(range(element.count), lines, strict=False):
            expected = 0
            for length, _ in element.types.values():
                given = words[expected] if length is not None and expected < len(words) else "0"
                expected += 1 + to_count(path, number, given)
            if expected != len(words):
                cause = f"there are {len(words)} values, where this '{element.name}' needs {expected}"
                raise damaged(path, f"line {number}", cause, "The file is damaged or cut short: export it again.")


def write_elements(path: Path, tables: dict[str, Table], comments: list[str], types: dict[str, str]) -> None:
    """Write a binary file. Values keep their types where PLY has those, but for the `types` of vertex properties."""
    header = ["ply", "format binary_little_endian 1.0"]
    header += [each if each.startswith("obj_info ") else f"comment {each}" for each in comments]
    tables = {element: {name: _storable(each) for name, each in table.items()} for element, table in tables.items()}
    for element, table in tables.items():
        first = next(iter(table.values()))
        header.append(f"element {element} {len(first.sizes if isinstance(first, Ragged) else first)}")
        for name, each in table.items():
            if isinstance(each, Ragged):
                kind = "list " + " ".join(_TYPE_NAMES[part.dtype.str[1:]] for part in each)
            else:
                kind = _TYPE_NAMES[(element == "vertex" and types.get(name)) or each.dtype.str[1:]]
            header.append(f"property {kind} {name}")
    with path.open("wb") as file:
        file.write("\n".join([*header, "end_header\n"]).encode(errors="replace"))
        for element, table in tables.items():
            _write_table(file, table, types if element == "vertex" else {})


def _storable(values: np.ndarray | Ragged) -> np.ndarray | Ragged:
    if isinstance(values, Ragged):
        return Ragged(values.sizes.astype("u1" if values.sizes.max(initial=0) < 256 else "u4"), _narrowed(values.items))
    return _narrowed(values)


def _narrowed(values: np.ndarray) -> np.ndarray:
    """PLY has no 64-bit integers."""
    if values.dtype.str[1:] in _TYPE_NAMES:
        return values
    return values.astype(next((kind for kind in ("i4", "u4") if holds(kind, values)), "f8"))


def _write_table(file: BinaryIO, table: Table, types: dict[str, str]) -> None:
    lists = {name: each for name, each in table.items() if isinstance(each, Ragged)}
    columns = {}
    if all((each.sizes == each.sizes[:1]).all() for each in lists.values()):
        for name, each in table.items():
            if isinstance(each, Ragged):
                columns[f"{name}\n"] = each.sizes
                each = each.items.reshape(len(each.sizes), int(each.sizes.max(initial=0)))
            columns[name] = each
        write_records(file, columns, types)
        return
    pieces = []
    for name, each in table.items():
        if isinstance(each, Ragged):
            pieces += [_row_bytes(each.sizes, 1), _row_bytes(each.items, each.sizes.astype(np.int64))]
        else:
            pieces.append(_row_bytes(each.astype(types.get(name, each.dtype)), 1))
    file.writelines(map(b"".join, zip(*pieces, strict=True)))


def _row_bytes(values: np.ndarray, sizes: np.ndarray | int) -> Iterator[bytes]:
    data = values.astype(values.dtype.newbyteorder("<")).tobytes()
    ends = np.cumsum(np.full(len(values), sizes) if isinstance(sizes, int) else sizes) * values.itemsize
    return (data[start:end] for start, end in itertools.pairwise([0, *ends.tolist()]))
