"""Numbers in the text formats that programs write, with errors that name the line."""

import codecs
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from voxloom.errors import InputError
from voxloom.io.files import PathLike, existing_file

CUT_SHORT = "It may be cut short: copy or download it again."


def _as_windows_1252(error: Any) -> tuple[str, int]:
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("voxloom-1252", _as_windows_1252)


def open_text(path: Path) -> TextIO:
    """A text file with any line endings, in UTF-8, in Excel's Windows-1252, or in UTF-16 with a byte-order mark."""
    with path.open("rb") as file:
        encoding = encoding_of(file.read(2))
    return path.open(encoding=encoding, errors="replace" if encoding == "utf-16" else "voxloom-1252")


def read_text(path: PathLike) -> str:
    """The whole of such a file."""
    with open_text(existing_file(path)) as file:
        return file.read()


def encoding_of(content: bytes) -> str:
    """UTF-16 where some text starts with its byte-order mark, and otherwise UTF-8 with or without one."""
    return "utf-16" if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"


def damaged(path: Path, place: str, cause: str, fix: str = "Export it again.") -> InputError:
    """The error for a fault at some `place` in a file, such as "line 7" or "byte 120"."""
    return InputError(f"{path}, {place}: {cause}. {fix}")


def excerpt(text: str) -> str:
    """Some of a file's text, fit to be quoted in a message."""
    text = text.strip()
    return repr(text if len(text) <= 60 else f"{text[:57]}...")


def numbered_words(text: bytes | str, first_line: int) -> Iterator[tuple[int, list[str]]]:
    """The number and the words of each line that has any."""
    lines = (text if isinstance(text, str) else text.decode(errors="replace")).splitlines()
    return ((number, words) for number, line in enumerate(lines, first_line) if (words := line.split()))


def parse_numbers(path: Path, text: bytes | str, first_line: int) -> np.ndarray:
    """All the words of some text as float64."""
    if not text or text.isspace():
        return np.empty(0)
    try:
        with warnings.catch_warnings(action="error", category=DeprecationWarning):  # Old NumPy only warns.
            return np.fromstring(text, sep=" ")
    except (ValueError, DeprecationWarning):
        return np.array([to_number(path, n, word) for n, words in numbered_words(text, first_line) for word in words])


def to_number(path: Path, line: int, word: str) -> float:
    """One word as a number. Windows' spellings of NaN are understood."""
    try:
        return float(word)
    except ValueError:
        if word.lower().lstrip("+-").startswith(("nan(", "1.#")):
            return np.nan
        raise damaged(path, f"line {line}", f"{excerpt(word)} is not a number") from None


def parse_rows(path: Path, lines: list[str], first_line: int, width: int) -> np.ndarray:
    """(N, width) float64 from lines that each hold `width` numbers or are blank."""
    try:
        with warnings.catch_warnings(action="ignore"):  # NumPy warns when there are no rows.
            rows = np.loadtxt(lines, ndmin=2, comments=None)
        if rows.shape[1] == width:
            return rows
    except ValueError:
        pass
    values = []
    for number, line in enumerate(lines, first_line):
        words = line.split()
        if words and len(words) != width:
            raise damaged(path, f"line {number}", f"there are {len(words)} values, where {width} are expected")
        values += [to_number(path, number, word) for word in words]
    return np.array(values).reshape(-1, width)


def to_count(path: Path, line: int, word: str) -> int:
    """One word as a count."""
    if not (word.isascii() and word.isdecimal() and len(word) < 30):
        raise damaged(path, f"line {line}", f"{excerpt(word)} is not a count")
    return int(word)
