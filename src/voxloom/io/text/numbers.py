"""Text from bytes and numbers from text, with errors that name the line."""

import contextlib
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

import charset_normalizer
import numpy as np

from voxloom.errors import InputError
from voxloom.io.files import PathLike, existing_file

CUT_SHORT = "It may be cut short: copy or download it again."
MISSING = frozenset({"", "nan", "-nan", "na", "n/a", "#n/a", "null", "none", "-", "nan(ind)", "-nan(ind)", "1.#qnan"})
"""What tables put in a cell without a value, in lower case."""
WINDOWS_NAN = re.compile(r"[-+]?(1\.#[A-Z]+\d*|nan\(\w*\))", re.IGNORECASE)

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_GROUPING = " '\u2019\u00a0\u202f\u2009"
_PLAIN = re.compile(r"[-+]?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_NUMBER = re.compile(rf"[-+\u2212]?(?:(?:\d(?:[\d.,{_GROUPING}]*\d)?[.,]?|[.,]\d+)(?:e[-+]?\d+)?|inf|infinity)", re.I)


def decode(content: bytes) -> str:
    """Text in UTF-8, in Excel's Windows-1252, or in UTF-16 with a byte-order mark."""
    return content.decode("ascii" if content.isascii() else _encoding_of(content), "replace")


def open_text(path: Path) -> TextIO:
    """A file of such text, with any line endings. The first block that is not plain ASCII names its encoding."""
    with path.open("rb") as file:
        blocks = iter(lambda: file.read(2**16) + file.readline(2**16), b"")
        telling = next((block for block in blocks if not block.isascii()), b"")
    whole_units = telling + b" " * (len(telling) % 2)  # A line of UTF-16 ends within a unit of two bytes.
    return path.open(encoding=_encoding_of(whole_units), errors="replace")


def read_text(path: PathLike) -> str:
    """The whole of such a file."""
    with open_text(existing_file(path)) as file:
        return file.read()


def _encoding_of(content: bytes) -> str:
    # Its ranking is made for prose, and takes a UTF-8 minus sign among figures for Windows-1252, so our order decides.
    matches = charset_normalizer.from_bytes(
        content, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )
    encoding = min((match.encoding for match in matches), key=_ENCODINGS.index, default="utf_8")
    return encoding.replace("utf_8", "utf_8_sig")


def damaged(path: Path, place: str, cause: str, fix: str = "Export it again.") -> InputError:
    """The error for a fault at some `place` in a file, such as "line 7" or "byte 120"."""
    return InputError(f"{path}, {place}: {cause}. {fix}")


def excerpt(text: str) -> str:
    """Some of a file's text, fit to be quoted in a message."""
    text = text.strip()
    return repr(text if len(text) <= 60 else f"{text[:57]}...")


def numbered_words(text: bytes | str, first_line: int) -> Iterator[tuple[int, list[str]]]:
    """The number and the words of each line that has any."""
    lines = (text if isinstance(text, str) else decode(text)).splitlines()
    return ((number, words) for number, line in enumerate(lines, first_line) if (words := line.split()))


def words_of_file(path: Path, comment: str = "\0") -> Iterator[tuple[int, list[str]]]:
    """The same for a file, a line at a time, without whatever follows the mark of a comment."""
    with open_text(path) as file:
        for number, line in enumerate(file, 1):
            if words := line.partition(comment)[0].strip("\0\x1a").split():
                yield number, words


def normalize_number(cell: str, decimal: str) -> str | None:
    """A cell as Python spells numbers, or None if it is not one with this decimal mark. Thousands may be grouped."""
    if decimal == "." and _PLAIN.fullmatch(cell):
        return cell
    if not _NUMBER.fullmatch(cell):
        return None
    whole, mark, rest = cell.replace("\u2212", "-").partition(decimal)
    grouping = f"[{_GROUPING}{',' if decimal == '.' else '.'}]"
    if re.search(rf"[.,{_GROUPING}]", rest):
        return None
    if re.search(grouping, whole):
        if not re.fullmatch(rf"[-+]?[1-9]\d{{0,2}}({grouping})\d{{3}}(\1\d{{3}})*", whole):
            return None
        whole = re.sub(grouping, "", whole)
    return f"{whole}.{rest}" if mark else whole


def typed_number(cell: str, decimal: str = ".") -> float | None:
    """The number in a cell, with `decimal` as its mark unless only the other mark makes it one."""
    if cell.lower().lstrip("+-") == "nan":
        return math.nan
    text = normalize_number(cell, decimal) or normalize_number(cell, "," if decimal == "." else ".")
    return None if text is None else float(text)


def to_number(path: Path, line: int, word: str) -> float:
    """One word that a program wrote, as a number."""
    try:
        return float(word)
    except ValueError:
        if WINDOWS_NAN.match(word):
            return math.nan
        raise damaged(path, f"line {line}", f"{excerpt(word)} is not a number") from None


def parse_numbers(path: Path, text: bytes | str, first_line: int) -> np.ndarray:
    """All the words of some text as float64."""
    if not text or text.isspace():
        return np.empty(0)
    try:
        return np.fromstring(text, sep=" ")
    except ValueError:
        return np.array([to_number(path, n, word) for n, words in numbered_words(text, first_line) for word in words])


def parse_rows(path: Path, lines: list[str], first_line: int, width: int) -> np.ndarray:
    """(N, width) float64 from lines that each hold `width` numbers or are blank."""
    return parse_records(path, lines, first_line, np.dtype([("row", "f8", (width,))]))["row"]


def parse_records(path: Path, lines: list[str], first_line: int, record: np.dtype) -> np.ndarray:
    """(N,) records of 8-byte numbers from such lines. They are all doubles if a value does not fit its type."""
    with contextlib.suppress(ValueError):
        if any(map(str.strip, lines)):
            return np.loadtxt(lines, record, ndmin=1, comments=None)
    width = record.itemsize // 8
    values = []
    for number, line in enumerate(lines, first_line):
        words = line.split()
        if words and len(words) != width:
            raise damaged(path, f"line {number}", f"there are {len(words)} values, where {width} are expected")
        values += [to_number(path, number, word) for word in words]
    return np.array(values).view([(name, "f8", record[name].shape) for name in record.names or ()])


def to_count(path: Path, line: int, word: str) -> int:
    """One word as a count."""
    if not (word.isascii() and word.isdecimal() and len(word) < 30):
        raise damaged(path, f"line {line}", f"{excerpt(word)} is not a count")
    return int(word)
