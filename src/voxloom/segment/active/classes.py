"""The numbers that annotators type, and their names: `classes.txt`."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from voxloom.errors import InputError
from voxloom.io.files import existing_file, write_atomically

if TYPE_CHECKING:
    from voxloom.datasets.labelled import Classes

CLASSES_FILE = "classes.txt"
LARGEST_NUMBER = 999_999
"""Editors keep six digits of a value."""

_HEADING = "# One class on each line: its number, then its name, as in `7 lamp post`. Add a line for a new class.\n"
_GAP = r"\s,;:=|"
_NUMBER_FIRST = re.compile(rf"\"?(?P<number>[0-9]{{1,9}})(?:\.0*|\))?\"?(?:(?:\s+-\s|[{_GAP}])[{_GAP}]*(?P<name>.*))?")
_NAME_FIRST = re.compile(rf"(?P<name>[^0-9+-].*?)[{_GAP}]+\"?(?P<number>[0-9]{{1,9}})\"?")


def write_classes(path: Path, classes: Mapping[int, str]) -> None:
    lines = (f"{number} {' '.join(name.split())}\n" for number, name in sorted(classes.items()))
    write_atomically(path, _HEADING + "".join(lines))


def read_classes(path: Path) -> dict[int, str]:
    try:
        text = existing_file(path).read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it again with that encoding.") from None
    classes: dict[int, str] = {}
    for place, line in enumerate(text.splitlines(), start=1):
        line = re.sub(r"^[\s,;]+|[\s,;]+$", "", line)
        if line and not line.lstrip('"').startswith("#"):
            _add(classes, line, f"Line {place} of {path}")
    return classes


def parse_classes(words: Sequence[str]) -> dict[int, str]:
    """From `--classes`: a file, or names that are numbered from 1 on unless written as in `7=pole`."""
    if len(words) == 1 and words[0].lower().endswith((".txt", ".csv")):
        return read_classes(Path(words[0]))
    classes: dict[int, str] = {}
    for entry in (part.strip() for word in words for part in word.split(",") if part.strip()):
        numbered = _NUMBER_FIRST.fullmatch(entry) or "=" in entry
        _add(classes, entry if numbered else f"{max(classes, default=0) + 1} {entry}", "--classes")
    return classes


def _add(classes: dict[int, str], line: str, where: str) -> None:
    found = _NUMBER_FIRST.fullmatch(line) or _NAME_FIRST.fullmatch(line)
    if found is None or int(found["number"]) > LARGEST_NUMBER or not line.replace("\t", " ").isprintable():
        raise InputError(
            f"{where} has {line!r}. Write a number from 0 to {LARGEST_NUMBER} and a name, as in `7 lamp post`, "
            "or begin the line with #."
        )
    number = int(found["number"])
    name = " ".join((found["name"] or "").partition(" #")[0].strip().strip('"').split()) or str(number)
    clash = next((item for item in classes.items() if (item[0] == number) != (item[1] == name)), None)
    if clash:
        raise InputError(f"{where} has {number} {name}, after {clash[0]} {clash[1]}. Use each number and name once.")
    classes[number] = name


def combine(known: Mapping[int, str], new: Mapping[int, str], where: str, *, rename: bool) -> dict[int, str]:
    """The classes of both. A class that only has its number may be given a name; another, only if `rename`."""
    classes = dict(known)
    for number, name in new.items():
        old = classes.get(number, str(number))
        if old != str(number) and name not in (old, str(number)) and not rename:
            raise InputError(
                f"{where} calls class {number} '{name}', but the dataset calls it '{old}'. "
                "Give a new class an unused number, or add --replace to rename this one."
            )
        classes[number] = old if name == str(number) else name
    numbers: dict[str, int] = {}
    for number, name in classes.items():
        if numbers.setdefault(name, number) != number:
            raise InputError(f"With {where}, both {numbers[name]} and {number} would be '{name}'. Use {numbers[name]}.")
    return dict(sorted(classes.items()))


def adopt(known: Mapping[int, str], model: "Classes") -> tuple[dict[int, str], list[int]]:
    """The known classes with those of a model added, and the number of each of the model's."""
    classes, numbers = dict(known), []
    for name, own in zip(model.names, model.ids, strict=True):
        number = next((number for number, other in classes.items() if other == name), None)
        if number is None:
            free = 0 <= own <= LARGEST_NUMBER and str(own) in (name, classes.get(own, str(own)))
            number = own if free else next(n for n in range(1, LARGEST_NUMBER) if n not in (*classes, *model.ids))
            if classes.get(number, str(number)) == str(number):
                classes[number] = name
        numbers.append(number)
    return classes, numbers
