"""Small tables of numbers, such as poses and intrinsics, in any of the dialects that tables of points have."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from voxloom.errors import InputError
from voxloom.io.images import IMAGE_SUFFIXES
from voxloom.io.text.dialect import decimal_mark, find_separator, header_cells, split
from voxloom.io.text.numbers import MISSING, WINDOWS_NAN, excerpt, read_text, typed_number

_SPREADSHEET_ERROR = re.compile(r"#(N/A|DIV/0!|(VALUE|NUM|REF)!)", re.IGNORECASE)
_COMMENT = re.compile(r"(#|(?<!\S)//|^\s*%).*")
_BRACKETS = re.compile(r"(\([\d.]*\d(?:,\d{3})*[.,]?\d*\))|[\[\]()]")
"""Those around a lone number stay: accountants mean a minus by them, so it is refused."""
_FEWEST_IN_A_POSE = 6


class Heading(NamedTuple):
    cells: list[str]
    """Less that of the images' column."""
    is_comment: bool


@dataclass
class Rows:
    """The lines of a file that hold numbers."""

    values: list[list[float]] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)
    """The number of each row's line, from 1."""
    images: list[str] = field(default_factory=list)
    """For each row, the image that it names, or nothing."""
    headings: list[Heading] = field(default_factory=list)
    """The lines above the numbers."""

    def flat(self) -> list[float]:
        return [value for row in self.values for value in row]


def read_rows(path: Path, text: str | None = None) -> Rows:
    """Rows of numbers, without titles, comments and brackets. `text` is the file's, or a part."""
    text = read_text(path) if text is None else text
    typed = _SPREADSHEET_ERROR.sub("nan", WINDOWS_NAN.sub("nan", text)).splitlines()
    bare = [_BRACKETS.sub(lambda found: found[1] or " ", without_comment(line)) for line in typed]
    separator = find_separator(bare[:300])
    table = [_cells(line, separator) for line in bare]
    if separator is not None:
        _align_with_header(table, typed, bare, separator)
    decimal = decimal_mark(path, table, 0, separator)
    rows = Rows()
    for number, (line, cells) in enumerate(zip(typed, table, strict=True), 1):
        image = next(filter(_is_image, cells), "")
        parsed = [(cell, typed_number(cell, decimal)) for cell in cells if cell != image]
        values = [value for _, value in parsed if value is not None]
        if values and len(values) == len(parsed):
            for heading in rows.headings if image and not rows.values else ():
                if len(heading.cells) == len(cells):
                    del heading.cells[cells.index(image)]
            rows.values.append(values)
            rows.lines.append(number)
            rows.images.append(image)
        elif cells and (rows.values or len(values) > max(1, len(parsed) // 2)):
            word = next((cell for cell, value in parsed if value is None), image)
            raise InputError(
                f"Line {number} of {path} holds {excerpt(word)} where a number belongs. "
                f"Correct line {number}, or start it with #."
            )
        elif not rows.values and (names := header_cells(line, separator)) and any(names):
            while not names[-1]:
                names.pop()
            rows.headings.append(Heading(names, is_comment=not cells))
    return rows


def _align_with_header(table: list[list[str]], typed: list[str], bare: list[str], separator: str) -> None:
    """Under a header, empty cells and columns of text keep their places, as NaN, so that no number shifts."""
    counts = [sum(typed_number(cell) is not None for cell in cells) for cells in table]
    start = next((index for index, count in enumerate(counts) if count >= _FEWEST_IN_A_POSE), 0)
    headers = [header_cells(line.rstrip(f"{separator} "), separator) for line in typed[:start] if separator in line]
    width = max(map(len, headers), default=0)
    rows = {index: split(bare[index], separator) for index in range(start, len(table)) if table[index]}
    if width < _FEWEST_IN_A_POSE or any(len(cells) < width or any(cells[width:]) for cells in rows.values()):
        return
    columns = zip(*(cells[:width] for cells in rows.values()), strict=True)
    is_text = [all(typed_number(cell) is None and not _is_image(cell) for cell in column) for column in columns]
    for index, cells in rows.items():
        table[index] = [
            "nan" if text or cell.lower() in MISSING else cell for cell, text in zip(cells, is_text, strict=False)
        ]


def without_comment(line: str) -> str:
    return _COMMENT.sub("", line)


def _is_image(cell: str) -> bool:
    return cell.lower().endswith(IMAGE_SUFFIXES)


def _cells(line: str, separator: str | None) -> list[str]:
    """Matrices mix their separators, as in `[1 0; 0 1]`, so a cell that is no number is cut further."""
    cells: list[str] = []
    for cell in filter(None, split(line, separator)):
        whole = _is_image(cell) or typed_number(cell) is not None
        cells += [cell] if whole else re.findall(r"""[^\s,;|"']+""", cell)
    return cells
