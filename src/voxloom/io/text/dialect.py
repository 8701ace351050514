"""Working out how a table of points was typed: its separator, decimal mark, header and first row."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from voxloom.errors import InputError
from voxloom.io.columns import plain_name, unused_name
from voxloom.io.crs import FOOT, SURVEY_FOOT
from voxloom.io.text.numbers import damaged, excerpt, normalize_number, typed_number

_SEPARATORS = (";", "\t", ",", "|", None)
_QUOTED = re.compile(r'(?<![^,;\t|\n])"(?:[^"]|"")*+"(?![^,;\t|\n])')
_BREAK = "\r"
"""Which no line holds, since files are read with their line endings translated."""
_THOUSANDS = re.compile(r"[-+\u2212]?[1-9]\d{0,2}[.,]\d{3}")
_AXES = (
    ("x", "points0", "pointsmxyz0", "easting", "east", "rechtswert", "longitude", "lon", "long", "lng", "e"),
    ("y", "points1", "pointsmxyz1", "northing", "north", "hochwert", "latitude", "lat", "n"),
    ("z", "points2", "pointsmxyz2", "elevation", "elev", "altitude", "alt", "height", "höhe", "level", "rl", "h"),
)
_UNITS = {"m": 1.0, "mm": 0.001, "cm": 0.01, "km": 1000.0, "ft": FOOT, "feet": FOOT, "foot": FOOT, "in": 0.0254}
_UNITS |= {"usft": SURVEY_FOOT, "ftus": SURVEY_FOOT} | dict.fromkeys(("metre", "metres", "meter", "meters"), 1.0)
_UNITS |= dict.fromkeys(("ussurveyfeet", "ussurveyfoot", "usfeet"), SURVEY_FOOT)
_AFFIXES = r"coordinates?|coords?|position|pos|point|pt|p"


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
    if not data and not headers:
        number, line = next(((n, each) for n, each in enumerate(lines, 1) if each.strip()), (1, ""))
        cause = f"{excerpt(line)} does not start a table with at least three numbers in a row"
        raise damaged(path, f"line {number}", cause, "Give x, y and z for each point.")
    width = Counter(map(len, data)).most_common(1)[0][0] if data else len(headers[-1][1])
    best = [(index, cells) for index, cells in headers if all(find_axes(cells))] or headers
    after, header = best[-1] if best else (-1, None)
    start = next((i for i in range(after + 1, len(rows)) if _is_data(rows[i], width, header is not None)), len(rows))
    start += header is None and separator == "," and _numbers_its_columns(rows[start:])
    if header is None:
        # With over three columns under unknown names, taking the first three would be a guess: `name_header` refuses.
        full = (row for row in rows[:start] if 3 < width == len(row) and sum(map(bool, row)) >= width - 1)
        header = next(full, None) if separator else None
    elif separator is None and len(header) > width and (width == 3 or is_comment(lines[after])):
        header = None  # A sentence that mentions the axes.
    elif any(header[width:]) or (len(header) < width and not is_comment(lines[after])):
        width = len(header)
    return Dialect(separator, decimal_mark(path, rows, start, separator), start, width, header)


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


def _score(lines: Sequence[str], separator: str | None) -> tuple[int, int]:
    """How many cells become numbers; and, where there is no data, how many axes are named."""
    some = [line for line in (*lines[:30], *lines[30::10]) if not is_comment(line)]
    rows = [split(line, separator) for line in some]
    if separator == ",":  # `512,34 345,67` is two numbers with decimal commas, not three with `34 345` among them.
        rows = [[cell for cell in row if not re.fullmatch(r"\d+ \d+", cell)] for row in rows]
    counts = [_numbers_in(row) for row in rows]
    named = max((sum(map(bool, find_axes(header_cells(line, separator)))) for line in lines[:30]), default=0)
    return sum(count for count in counts if count >= 3), named


def header_cells(line: str, separator: str | None) -> list[str]:
    """The names in a line, which may be a comment."""
    line = re.sub(r"^\s*(#(?![,;\t|])|//|%)+ *", "", line)
    line = re.sub(r"^(columns?|fields?|format) *: *", "", line, flags=re.IGNORECASE)
    cells = split(re.sub(r" +(?=[(\[])|,(?= )", "", line) if separator is None else line, separator)
    return re.split(r"[,;\s]+", cells[0]) if len(cells) == 1 else cells  # numpy.savetxt leaves the header as typed.


def _is_data(row: list[str], width: int, after_header: bool) -> bool:
    """A faulty first row must count as data and be refused, not be passed over as a title."""
    numbers, filled = _numbers_in(row), sum(map(bool, row))
    if numbers >= 2 and (after_header or numbers == filled):
        return True
    return len(row) == width and numbers >= 2 and (numbers >= 3 or numbers >= filled - 1)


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


def find_axes(header: Sequence[str]) -> list[list[int]]:
    """For x, y and z, the columns that have the best of its names."""
    stems = [_stem_and_unit(cell)[0] for cell in header]
    exact = [[index for index, cell in enumerate(header) if cell == axis] for axis in "xyz"]
    named = [([index for index, stem in enumerate(stems) if stem == name] for name in names) for names in _AXES]
    return [same or next(filter(None, options), []) for same, options in zip(exact, named, strict=True)]


def _stem_and_unit(cell: str) -> tuple[str, float | None]:
    units = "|".join(_UNITS)
    stem, *unit = re.split(rf"\s*[(\[]|[\s_/]+(?=(?:{units})$)", cell.lower(), maxsplit=1)
    stem = re.sub(rf"^(?:{_AFFIXES})(?=[xyz]$)|(?<=^[xyz])(?:{_AFFIXES})$", "", plain_name(stem))
    return stem, _UNITS.get(plain_name(unit[0])) if unit else None


def name_header(path: Path, header: Sequence[str], width: int) -> tuple[list[str], list[float], bool]:
    """The columns' names, with x, y and z for the axes; metres in each axis's unit; and whether it has degrees."""
    axes = find_axes(header)
    for axis, found in zip("xyz", axes, strict=True):
        if len(found) != 1:
            cause = f"{'several' if found else 'none'} of the columns {excerpt(', '.join(header))} could be {axis}"
            raise InputError(f"{path}, header: {cause}. Rename them, or name them with --columns.")
    names: dict[str, None] = {}
    for index, cell in enumerate([*header, *[""] * width][:width]):
        axis = next((axis for axis, found in zip("xyz", axes, strict=True) if found == [index]), "")
        names[axis or unused_name(cell or f"column_{index + 1}", [*names, *"xyz"])] = None
    stems, units = zip(*(_stem_and_unit(header[found[0]]) for found in axes), strict=True)
    usual = next(filter(None, units), 1.0)
    return list(names), [unit or usual for unit in units], stems[1].startswith("lat")
