"""Working out how a table of points was typed: its separator, decimal mark, header and first row."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from voxloom.errors import InputError
from voxloom.io.text.header import find_axes, is_qualifier, unit_in
from voxloom.io.text.numbers import MISSING, damaged, excerpt, normalize_number, typed_number

_SEPARATORS = (";", "\t", ",", "|", None)
_QUOTED = re.compile(r'(?<![^,;\t|\n])"(?:[^"]|"")*+"(?![^,;\t|\n])')
_BREAK = "\r"
"""Which no line holds, since files are read with their line endings translated."""
_GRID_KEY = re.compile(r"\s*(xll(corner|center)\s|cellsize\s|east:\s*\S+\s*$|DSAA\s*$)", re.IGNORECASE)
"""From the headers of ESRI's, GRASS's and Surfer's grids."""
_MEASUREMENT = re.compile(r"[-+\u2212]?\d[\d.,]* ?([kcm]?m|ft|in|['\"°])")
_THOUSANDS = re.compile(r"[-+\u2212]?[1-9]\d{0,2}[.,]\d{3}")


@dataclass(frozen=True)
class Dialect:
    separator: str | None
    """None for any run of blanks."""
    decimal: str
    start: int
    """The index of the first line of data."""
    width: int
    header: list[str] | None
    """The header's cells as they are typed."""
    remarks: list[list[str]]
    """The cells of other lines that speak of each column, such as a row of units."""


def split(line: str, separator: str | None) -> list[str]:
    """The cells of a line, without quotes or blanks around them."""
    line = line.strip("\r\n\0\x1a")
    if '"' not in line:
        return [cell.strip() for cell in line.split(separator)]
    if separator is None:
        return [cell.strip('"') for cell in re.findall(r'"[^"]*"|\S+', line)]
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
    except csv.Error:
        return [line]


def is_comment(line: str) -> bool:
    """A row that starts with a number, as in `#12,`, or a spreadsheet's error, as in #REF!, is not a comment."""
    return bool(re.match(r"\s*(#(?!N/A|[A-Z/0]+[!?]|\d+[,;\t|])|//|%)", line))


def find_separator(lines: Sequence[str]) -> str | None:
    """The separator that makes most sense of some lines; None for blanks."""
    present = [each for each in _SEPARATORS if each is None or any(each in line for line in lines)]
    return max(present, key=lambda each: _score(lines, each)) if len(present) > 1 else None


def sniff(path: Path, lines: Sequence[str]) -> Dialect:
    """The dialect of a table, from its first lines."""
    separator = find_separator(lines)
    rows = [[] if is_comment(line) else split(line, separator) for line in lines]
    data = [row for row in rows if _numbers_in(row) >= 3]
    named = ((index, header_cells(line, separator)) for index, line in enumerate(lines[: _first(rows, data)]))
    headers = [(index, cells) for index, cells in named if sum(bool(each) for each in find_axes(cells)) >= 2]
    if any(_GRID_KEY.match(line) for line in lines[: _first(rows, data)]):
        raise InputError(
            f"{path} is a grid of heights, not a table of points. Make it one: gdal_translate -of XYZ IN.asc OUT.xyz"
        )
    if not data and not headers:
        number, line = next(((n, each) for n, each in enumerate(lines, 1) if each.strip()), (1, ""))
        cause = f"{excerpt(line)} does not start a table with at least three numbers in a row"
        raise damaged(path, f"line {number}", cause, "Give x, y and z for each point.")
    width = Counter(map(len, data)).most_common(1)[0][0] if data else len(headers[-1][1])
    best = [(index, cells) for index, cells in headers if all(find_axes(cells))] or headers
    after, header = best[-1] if best else (-1, None)
    start = next((i for i in range(after + 1, len(rows)) if _is_data(rows[i], width, header)), len(rows))
    start += header is None and separator == "," and _numbers_its_columns(rows[start:])
    above = [(line, header_cells(line, separator)) for line in lines[:start]]
    above = [(line, [] if _is_sentence(cells) else cells) for line, cells in above]
    remarks = [cells for _, cells in above if len(cells) == width and sum(bool(unit_in(each)) for each in cells) > 1]
    if header is None:
        # Taking the first three columns under unknown names would be a guess, so `name_header` gets to refuse them.
        unknown = (cells for line, cells in above if cells not in remarks and _is_header(line, cells, width, separator))
        header = next(unknown, None)
    elif separator is None and len(header) > width and (width == 3 or is_comment(lines[after])):
        header = [cell for cell in header if not is_qualifier(cell)]  # As in `Grid Northing Grid Easting Height`.
        axes = [found[0] for found in find_axes(header) if found]
        if len(header) > width and axes == sorted(axes):  # A sentence that mentions the axes in their usual order.
            remarks.append([header[index] for index in axes])
            header = None
    else:
        for line, cells in above[after + 1 :]:
            if _is_header(line, cells, width, separator) or (not is_comment(line) and any(map(unit_in, cells))):
                remarks.append(cells)
        if any(header[width:]) or (len(header) < width and not is_comment(lines[after])):
            width = len(header)
    rival = next((cells for _, cells in best if header and _contradict(cells, header)), None)
    if header and rival:  # Joined, the names fit no axis, so `name_header` gets to refuse them.
        remarks += [header, rival]
        header = [f"{first} or {second}" for first, second in zip(rival, header, strict=True)]
    remarks = [cells for cells in remarks if cells != header]
    return Dialect(separator, decimal_mark(path, rows, start, separator), start, width, header, remarks)


def _is_sentence(cells: list[str]) -> bool:
    """Whether some words are like `Coordinates in feet`, and so no row of units with inches among them."""
    if sum(map(bool, find_axes(cells))) > 1 or any(map(unit_in, cells[:1])):
        return False
    return cells.count("in") == 1 and unit_in(" ".join(cells[cells.index("in") + 1 :])) is not None


def _contradict(first: list[str], second: list[str]) -> bool:
    """Whether two headers of one table put x and y into different columns."""
    return len(first) == len(second) and find_axes(first)[:2] == find_axes(second)[1::-1]


def _is_header(line: str, cells: list[str], width: int, separator: str | None) -> bool:
    """Whether a line above the data has a word for each column, which a title or a comment has only by chance."""
    filled = [cell for cell in cells if cell]
    if _numbers_in(filled) or any(cell.endswith((":", "=")) for cell in filled):
        return False
    if separator is not None and separator not in line:
        return False
    if any(find_axes(cells)):
        return (
            len(filled) >= min(width, 3) and (len(filled) <= width or not is_comment(line)) and len(filled) <= 3 * width
        )
    if is_comment(line) and (separator is None or f"{separator} " in line):
        return False
    return max(width - 1, 3) <= len(filled) <= width


def _numbers_its_columns(rows: list[list[str]]) -> bool:
    """Whether a table starts with pandas' default header, 0,1,2, above rows of fractions."""
    if len(rows) < 2 or not all("." in "".join(row) for row in rows[1:] if row):
        return False
    cells = rows[0] if rows[0][0] else rows[0][1:]
    return cells == [str(index) for index in range(len(cells))]


def join_broken_cells(lines: list[str]) -> list[str]:
    """Lines with each line break inside quotes made a blank. Empty lines keep the numbering."""
    text = "".join(lines)
    if '"' not in text:
        return lines
    joined = []
    for line in _QUOTED.sub(lambda cell: cell[0].replace("\n", _BREAK), text).split("\n"):
        joined += [line.replace(_BREAK, " ") + "\n", *["\n"] * line.count(_BREAK)]
    return joined[: len(lines)]


def _first(rows: list[list[str]], data: list[list[str]]) -> int:
    return rows.index(data[0]) if data else len(rows)


def _numbers_in(row: Sequence[str]) -> int:
    return sum(typed_number(cell) is not None for cell in row)


def _score(lines: Sequence[str], separator: str | None) -> tuple[bool, int, int]:
    """Whether a header names the axes and fits the rows; how many cells become numbers; and how many axes are named."""
    some = [line for line in (*lines[:30], *lines[30::10]) if not is_comment(line)]
    rows = [split(line, separator) for line in some]
    if separator == ",":  # `512,34 345,67` is two numbers with decimal commas, not three with `34 345` among them.
        rows = [[cell for cell in row if not re.fullmatch(r"\d+ \d+", cell)] for row in rows]
    data = [(row, count) for row in rows if (count := _numbers_in(row)) >= 3]
    # A code such as `MH 12` is one cell, and must not count for less than it would as two.
    codes = (cell.split() for row, _ in data for cell in row if " " in cell and typed_number(cell) is None)
    in_codes = sum(_numbers_in(words) for words in codes if _numbers_in(words) < len(words))
    # Nor must a number with grouped thousands, such as `5 403 210,5`.
    spaced = (cell for row, _ in data for cell in row if separator != "," and typed_number(cell) is not None)
    in_groups = sum(len(cell.split()) - 1 for cell in spaced)
    above = itertools.takewhile(lambda line: is_comment(line) or _numbers_in(split(line, separator)) < 3, lines[:30])
    headers = [
        (sum(map(bool, find_axes(cells))), len(cells)) for cells in (header_cells(line, separator) for line in above)
    ]
    fits = separator is not None and any((3, len(row)) in headers for row, _ in data[:1])
    return fits, sum(count for _, count in data) + in_codes + in_groups, max(headers, default=(0, 0))[0]


def header_cells(line: str, separator: str | None) -> list[str]:
    """The names in a line, which may be a comment."""
    line = re.sub(r"^\s*(#(?![,;\t|])|//|%)+ *", "", line)
    line = re.sub(r"^(columns?|fields?|format) *: *", "", line, flags=re.IGNORECASE)
    cells = split(re.sub(r" +(?=[(\[])|,(?= )", "", line) if separator is None else line, separator)
    return re.split(r"[,;\s]+", cells[0]) if len(cells) == 1 else cells  # numpy.savetxt leaves the header as typed.


def _is_data(row: list[str], width: int, header: list[str] | None) -> bool:
    """A faulty first row must count as data and be refused, not be passed over as a title."""
    numbers, filled = _numbers_in(row), sum(map(bool, row))
    if numbers >= 2 and (header is not None or numbers == filled):
        return True
    if sum(bool(_MEASUREMENT.fullmatch(cell)) for cell in row) >= 2:  # `1.5 m` is a value here, and not a unit.
        return True
    if header is not None and len(row) == width and _is_row_with_gaps(row, header):
        return True
    return len(row) == width and numbers >= 2 and (numbers >= 3 or numbers >= filled - 1)


def _is_row_with_gaps(row: list[str], header: list[str]) -> bool:
    """Whether a row is a point that lacks values. CloudCompare's count of points, padded by a spreadsheet, is not."""
    if header and header[0] == "X" and row[0].isdecimal() and not any(row[1:]):
        return False
    filled = [cell for cell in row if cell not in ("", "-")]
    return bool(filled) and all(cell.lower() in MISSING or typed_number(cell) is not None for cell in filled)


def decimal_mark(path: Path, rows: list[list[str]], start: int, separator: str | None) -> str:
    """The mark that most cells from row `start` on call for. A table in which 1,234 could be either is refused."""
    if not any("," in cell for row in rows[start:] for cell in row):
        return "."
    marked = [(i, cell) for i in range(start, len(rows)) for cell in rows[i] if re.search("[.,]", cell)]
    votes: Counter[str] = Counter()
    unsure = []
    for index, cell in marked:
        marks = [mark for mark in ".," if normalize_number(cell, mark) is not None]
        votes.update(marks if len(marks) == 1 else ())
        unsure += [(index, cell)] if "," in cell and _THOUSANDS.fullmatch(cell) else []
    if votes or not unsure or separator == ";":
        return "," if votes[","] > votes["."] or (unsure and not votes) else "."
    cause = f"{excerpt(unsure[0][1])} may have a decimal comma or a thousands separator"
    raise damaged(path, f"line {unsure[0][0] + 1}", cause, "Save it with decimal points and no grouping.")
