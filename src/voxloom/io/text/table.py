"""Tables of points: CSV, TXT, XYZ and PTS."""

import contextlib
import csv
import io
import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from voxloom.errors import InputError
from voxloom.geometry.cloud import PointCloud
from voxloom.io import columns as table
from voxloom.io.crs import Crs
from voxloom.io.fields import field_named
from voxloom.io.files import write_atomically
from voxloom.io.limits import check_limit
from voxloom.io.text.dialect import Dialect, header_cells, is_comment, join_broken_cells, sniff, split
from voxloom.io.text.header import (
    DEGREES,
    check_titles,
    find_axes,
    find_units,
    name_header,
    parse_name,
    unit_in,
    with_unit,
)
from voxloom.io.text.numbers import CUT_SHORT, MISSING, damaged, excerpt, normalize_number, open_text

_SNIFFED_LINES = 300
_BLOCK_BYTES = 2**22
_MOST_COMMENTS = 1000
_SURE_COUNT = 10
"""A first column that counts up for so many rows is no coordinate."""
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_NAME_COLUMNS = ("id", "name", "code")
_PTS_COLUMNS = (*"xyz", "intensity", *table.RGB)


def read_table(path: Path, columns: Sequence[str] | None = None) -> PointCloud:
    """A table with any separator and decimal mark. Its columns are found by the header, or else by their values."""
    with open_text(path) as file:
        first = join_broken_cells(list(itertools.islice(file, _SNIFFED_LINES)))
        if [line.strip() for line in first if line.strip()] == ["0"]:
            return PointCloud(np.empty((0, 3)))
        dialect = sniff(path, first)
        header = columns or (dialect.header and [_unguard(cell) for cell in dialect.header])
        if columns and len(columns) != dialect.width:
            raise InputError(f"{path} has {dialect.width} columns. Give --columns as many names, all different.")
        names: Sequence[str] | None = name_header(path, header, dialect.width) if header else None
        axes = [names.index(axis) for axis in "xyz"] if names else [0, 1, 2]
        above = [columns or (), dialect.header or (), *dialect.remarks]
        titles = [line for line in first[: dialect.start] if not _is_row(line, dialect)]
        units = find_units(path, axes, above, titles, strict=columns is None)
        if names is None:
            check_titles(path, titles)
        parser = _Parser(path, dialect, first, names)
        block, line = first[dialect.start :], dialect.start + 1
        while block or (block := join_broken_cells(file.readlines(_BLOCK_BYTES))):
            parser.add(block, line)
            line, block = line + len(block), []
    values = parser.finish()
    if parser.comments:
        units = find_units(path, axes, above, [*titles, *parser.comments], strict=columns is None)
    if names is None:
        values, names = _without_header(path, values)
    named = table.name_columns(path, values, names)
    blank = [name for name, each in named.items() if name.startswith("column_") and _is_blank(each)]
    cloud = table.to_cloud(path, {name: each for name, each in named.items() if name not in blank})
    if names is None:
        cloud.metadata["headerless"] = True
    return _in_units(path, cloud, units)


def _is_row(line: str, dialect: Dialect) -> bool:
    """Whether a line above the data is the header or another row with a cell for each column."""
    return header_cells(line, dialect.separator) in (dialect.header, *dialect.remarks)


def _in_units(path: Path, cloud: PointCloud, units: list[float]) -> PointCloud:
    column = cloud.fields.get(field_named(cloud, "unit") or field_named(cloud, "units") or "")
    if units == [1, 1, 1] and column is not None and column.dtype.kind == "U":
        stated = {unit_in(each) for each in np.unique(column).tolist()}
        if len(stated) > 1 and stated - {None, DEGREES}:
            raise InputError(f"{path} has a column of units, which differ between rows. Convert them to one unit.")
        units = [next(iter(stated - {DEGREES}), None) or 1.0] * 3
    height = 1.0 if units[2] == DEGREES else units[2]
    if DEGREES in units[:2]:
        latitudes = cloud.xyz[np.isfinite(cloud.xyz[:, 1]), 1]
        if len(latitudes) and abs(latitude := float(np.median(latitudes))) < 90:
            cloud.metadata["unit_lengths"] = Crs("", vertical=height, geographic=True).unit_lengths(latitude)
            cloud.metadata["geographic"] = True
            return cloud
        units = [height] * 3
    if len({*units[:2], height}) > 1:
        cloud.metadata["unit_lengths"] = (*units[:2], height)
    return replace(cloud, metres_per_unit=units[0])


def _is_blank(values: np.ndarray) -> bool:
    return values.dtype.kind == "f" and bool(np.isnan(values).all())


def _without_header(path: Path, values: list[np.ndarray]) -> tuple[list[np.ndarray], Sequence[str] | None]:
    while len(values) > 3 and _is_blank(values[-1]):
        values = values[:-1]
    if len(values) > 3 and _starts_with_point_names(values):
        raise InputError(
            f"{path} has no header, and its first column looks like point names, so the order of its axes is unknown. "
            "Add a header, or name the columns, as in --columns id,x,y,z."
        )
    return values, _PTS_COLUMNS if path.suffix.lower() == ".pts" and len(values) == len(_PTS_COLUMNS) else None


def _starts_with_point_names(values: list[np.ndarray]) -> bool:
    """Whether the first column is text, or numbers that count the points, in any order, as against measuring them."""
    if values[0].dtype.kind == "U":
        return True
    if any(each.dtype.kind == "U" for each in values[1:4]) or not len(values[0]):
        return False
    first, *axes = (each[:5000].astype(np.float64) for each in values[:3])
    if (first != first.round()).any() or 2 * len(np.unique(first)) <= len(first):
        return False
    if len(first) >= _SURE_COUNT and first[0] >= 1 and (np.diff(first) == 1).all():
        return True
    measured = len(first) > 2 and all((each != each.round()).any() for each in axes)
    return measured or all((np.abs(each) > 100 + 10 * np.median(np.abs(first))).all() for each in axes)


class _Parser:
    """Turns blocks of lines into columns: all at once where they are regular, and cell by cell where not."""

    def __init__(self, path: Path, dialect: Dialect, first: list[str], names: Sequence[str] | None) -> None:
        self.path, self.dialect, self.names = path, dialect, names
        self.is_pts = path.suffix.lower() == ".pts"
        self.counts = [int(line) for line in first[: dialect.start] if self.is_pts and _is_count(line)]
        self.rows = 0
        self.comments: list[str] = []
        self.blocks: list[list[np.ndarray]] = []
        rows = [cells for line in first[dialect.start :] if (cells := self._cells(line))]
        seen = [[row[index] for row in rows if index < len(row)] for index in range(dialect.width)]
        self.kinds = [self._kind(index, cells) for index, cells in enumerate(seen)]

    def _kind(self, index: int, cells: list[str]) -> str:
        """A type code: i8, f8, or U for text. Coordinates and colours are never text, so a slip in one is reported."""
        name = table.plain_name(self.names[index]) if self.names and index < len(self.names) else None
        numbers = [normalize_number(cell, self.dialect.decimal) for cell in cells if cell.lower() not in MISSING]
        words = numbers.count(None)
        if name in _NAME_COLUMNS and (words or any(re.fullmatch(r"0\d+", cell) for cell in cells)):
            return "U"
        if name not in (*"xyz", *table.RGB) and words > len(numbers) / 2:
            return "U"
        return "i8" if all(re.fullmatch(r"[-+]?\d+", cell) for cell in cells) else "f8"

    def _cells(self, line: str) -> list[str] | None:
        """The cells of a line of data; None for a blank line, a comment, a count or the header again."""
        cells = split(line, self.dialect.separator)
        if is_comment(line) and not self._is_named_row(cells):
            return None
        skipped = not any(cells) or cells == self.dialect.header or (self.is_pts and _is_count(line))
        return None if skipped else cells

    def _is_named_row(self, cells: list[str]) -> bool:
        """Whether a line that starts like a comment is a point with a name such as `#A2`."""
        named = bool(self.names) and table.plain_name((self.names or "")[0]) in _NAME_COLUMNS
        numbers = sum(normalize_number(cell, self.dialect.decimal) is not None for cell in cells[1:])
        return named and len(cells) == self.dialect.width and numbers >= 3

    def _allow_late_text(self, lines: list[str]) -> None:
        """Turn a column of names, or one that has been empty so far, into text when its first word appears."""
        rows = [cells for line in lines if (cells := self._cells(line))]
        for index, name in enumerate(map(table.plain_name, (self.names or ())[: self.dialect.width])):
            if self.kinds[index] == "U" or name in (*"xyz", *table.RGB):
                continue
            if name not in _NAME_COLUMNS and not all(_is_blank(block[index]) for block in self.blocks):
                continue
            cells = [row[index] for row in rows if index < len(row) and row[index].lower() not in MISSING]
            words = sum(normalize_number(cell, self.dialect.decimal) is None for cell in cells)
            if words > (0 if name in _NAME_COLUMNS else len(cells) / 2):
                self.kinds[index] = "U"
                for block in self.blocks:
                    values = block[index].tolist()
                    block[index] = np.array(["" if each != each else str(each) for each in values], "U")

    def add(self, lines: list[str], first_line: int) -> None:
        check_limit("points", min(sum(self.counts), self.path.stat().st_size), self.path)
        self.blocks.append(self._all_at_once(lines) or self._cell_by_cell(lines, first_line))
        self.rows += len(self.blocks[-1][0])
        check_limit("points", self.rows, f"{self.path}, by line {first_line + len(lines) - 1},")

    def _all_at_once(self, lines: list[str]) -> list[np.ndarray] | None:
        if "U" in self.kinds or not any(map(str.strip, lines)):
            return None
        if self.dialect.decimal == ",":
            text = "".join(lines)
            if "." in text or self.dialect.separator == ",":
                return None
            lines = text.replace(",", ".").split("\n")
        for kinds in (self.kinds, ["f8"] * len(self.kinds)):
            record = np.dtype([("", kind) for kind in kinds])
            with contextlib.suppress(ValueError):
                rows = np.loadtxt(lines, record, comments=None, delimiter=self.dialect.separator, ndmin=1)
                return [rows[name] for name in record.names or ()]
        return None

    def _cell_by_cell(self, lines: list[str], first_line: int) -> list[np.ndarray]:
        if self.blocks:
            self._allow_late_text(lines)
        width, fewest = self.dialect.width, self._fewest_cells()
        columns: list[list] = [[] for _ in range(width)]
        for number, line in enumerate(lines, first_line):
            cells = self._cells(line)
            if cells is None:
                self.counts += [int(line)] if self.is_pts and _is_count(line) else []
                if is_comment(line):
                    self._take_comment(line, number)
                continue
            if any(cells[width:]) or len(cells) < fewest:
                cause = f"{excerpt(line)} has {len(cells)} values, where the table has {width} columns"
                raise damaged(self.path, f"line {number}", cause, "Correct or remove that line.")
            for column, kind, cell in zip(columns, self.kinds, [*cells, *[""] * width], strict=False):
                column.append(_unguard(cell) if kind == "U" else self._number(cell, number))
        arrays = [np.array(each, "U" if kind == "U" else None) for each, kind in zip(columns, self.kinds, strict=True)]
        return [each.astype(np.float64) if each.dtype.hasobject else each for each in arrays]

    def _take_comment(self, line: str, number: int) -> None:
        """A comment among the rows may state the unit, or be the header of another table that was appended."""
        cells, header = header_cells(line, self.dialect.separator), self.dialect.header
        if cells == header or len(self.comments) >= _MOST_COMMENTS:
            return
        axes = find_axes(cells) if len(cells) == self.dialect.width else [[]]
        own = [[(self.names or "xyz").index(axis)] for axis in "xyz"]
        if all(axes) and (axes != own or _units_of(cells) != _units_of(header or cells)):
            cause = f"{excerpt(line)} names other columns than those of the rows above it"
            raise damaged(self.path, f"line {number}", cause, "Put each table into a file of its own.")
        self.comments.append(line)

    def _fewest_cells(self) -> int:
        """Text and unnamed columns at the end of a row may be left out."""
        named = zip(self.kinds, self.dialect.header or self.kinds, strict=False)
        return max((index for index, (kind, name) in enumerate(named) if name and kind != "U"), default=0) + 1

    def _number(self, cell: str, line: int) -> float:
        if cell.lower() in MISSING:
            return np.nan
        text = normalize_number(cell, self.dialect.decimal)
        if text is None:
            cause = f"{excerpt(cell)} is not a number with the table's decimal mark, '{self.dialect.decimal}'"
            raise damaged(self.path, f"line {line}", cause, "Correct or remove that line.")
        return int(text) if len(text) < 22 and text.lstrip("+-").isdecimal() else float(text)

    def finish(self) -> list[np.ndarray]:
        filled = [block for block in self.blocks if len(block[0])] or [[np.empty(0)] * self.dialect.width]
        columns = [np.concatenate(parts) for parts in zip(*filled, strict=True)]
        if self.counts and sum(self.counts) != len(columns[0]):
            fix = CUT_SHORT if sum(self.counts) > len(columns[0]) else "Correct the count, or export it again."
            raise InputError(f"{self.path} promises {sum(self.counts)} points, but holds {len(columns[0])}. {fix}")
        return [c.astype(np.int32) if c.dtype.kind == "i" and table.holds("i4", c) else c for c in columns]


def _units_of(cells: Sequence[str]) -> list[float | None]:
    return [parse_name(cell).unit for cell in cells]


def _is_count(line: str) -> bool:
    return bool(re.fullmatch(r"\s*[0-9]{1,20}\s*", line))


def holds_points(path: Path) -> bool:
    """Whether a text file could be a table of points, as against notes or a list of names."""
    with open_text(path) as file:
        lines = list(itertools.islice(file, _SNIFFED_LINES))
    try:
        header = sniff(path, lines).header
    except InputError:
        return any(len(re.findall(r"\d[\d.,]*", line)) >= 3 and not re.search("[A-Za-z]{3}", line) for line in lines)
    return header is None or any(find_axes(header))


def inert_cell(text: str) -> str:
    """Spreadsheets run a cell that starts like a formula, unless an apostrophe comes first."""
    text = re.sub(r"[\r\n]+", " ", text)
    return f"'{text}" if _FORMULA.match(text) else text


def _unguard(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def write_csv(path: Path, cloud: PointCloud) -> None:
    """A header with the units, and a row for each point, with every digit. A vector takes numbered columns."""
    layout = table.Layout(dict(zip("xyz", cloud.xyz.T, strict=True)))
    if cloud.colors is not None:
        layout.columns |= dict(
            zip(table.RGB, table.quantise(cloud.colors, cloud.metadata.get("color_top", 255)).T, strict=True)
        )
    for name, values in cloud.fields.items():
        layout.add(name, name, values.astype(np.uint8) if values.dtype == bool else values, split=True)
    units = cloud.unit_lengths.tolist()
    if cloud.metadata.get("geographic"):
        units[:2] = DEGREES, DEGREES
    axes = "xyz" if units == [1, 1, 1] else map(with_unit, "xyz", units)
    with path.open("w", encoding="utf-8", errors="replace", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow([*axes, *map(inert_cell, list(layout.columns)[3:])])
        for rows in table.blocks(len(cloud)):
            writer.writerows(zip(*(_cells_of(values[rows]) for values in layout.columns.values()), strict=True))


def _cells_of(values: np.ndarray) -> list:
    return values.tolist() if values.dtype.kind in "iuf" else [inert_cell(each) for each in values.astype(str).tolist()]


def write_rows(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """A CSV file of results, in which no text can run as a formula."""
    text = io.StringIO()
    cells = ([inert_cell(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    csv.writer(text, lineterminator="\n").writerows([header, *cells])
    write_atomically(path, text.getvalue())
