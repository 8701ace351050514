"""What the names above a table's columns say: which are the axes, and in what unit."""

import functools
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from voxloom.errors import InputError
from voxloom.io.columns import unused_name
from voxloom.io.crs import FOOT, SURVEY_FOOT
from voxloom.io.text.numbers import excerpt

DEGREES = math.inf
"""Stands for the metres in a unit where that is a degree of longitude or latitude."""

_AXES = (
    "x points0 point0 pointsmxyz0 easting eastings east rechtswert ostwert ost oost este est rw "
    "longitude lon long lng e",
    "y points1 point1 pointsmxyz1 northing northings north hochwert nordwert nord noord norte hw latitude lat n",
    "z points2 point2 pointsmxyz2 elevation elev altitude alt height höhe hoehe hohe hoogte cota altura altitud "
    "elevación élévation level rl up h",
)
_RANKS = [{name: rank for rank, name in enumerate(names.split())} for names in _AXES]
_SPELLINGS = {
    1.0: "m metre metres meter meters mètre mètres metros metri",
    0.001: "mm millimetre millimetres millimeter millimeters",
    0.01: "cm centimetre centimetres centimeter centimeters",
    0.1: "dm decimetre decimetres decimeter decimeters",
    1000.0: "km kilometre kilometres kilometer kilometers",
    1e-6: "um \u00b5m \u03bcm micron microns micrometre micrometres micrometer micrometers",
    1e-9: "nm nanometre nanometres nanometer nanometers",
    FOOT: "ft feet foot ift intft intlft intfeet intlfeet internationalft internationalfeet internationalfoot",
    SURVEY_FOOT: "usft ftus sft usfeet usfoot ussurveyfeet ussurveyfoot ussurveyft surveyfeet surveyfoot surveyft "
    "feetus footus ussft ftsurvey feetsurvey footsurvey",
    0.0254: "in inch inches zoll",
    0.9144: "yd yard yards",
    1609.344: "mi mile miles",
    DEGREES: "deg degree degrees dd decimaldegrees",
}
_UNITS = {name: metres for metres, names in _SPELLINGS.items() for name in names.split()}
_SIGNS = str.maketrans({"°": " deg ", "\u2032": " ft ", "\u2033": " in "})
_AFFIXES = r"coordinates?|coords?|position|pos|point|pt|p"
_QUALIFIER = re.compile(
    rf"{_AFFIXES}|grid|utm|local|global|world|map|gps|gnss|ecef|enu|zone|epsg|wgs|etrs|nad|navd|osgb|mga|gda|projected"
    r"|ortho|orthometric|ellipsoid|ellipsoidal|ell|msl|asl|amsl|aod|ahd|nhn|koordinate|wert|axis|value|in|cartesian"
    r"|float|double|real|number|numeric|\d+"
)
"""Words that go with the name of an axis without changing which it is, or its unit."""
_SCOPES = ("xy", "xy", "z")
_ALL_AXES = r"coordinates?|coords|values|xyz|dimensions|measurements|distances|lengths|positions"
_ACROSS = r"xy|x|y|eastings?|northings?|horizontal"
_UP = r"z|heights?|elevations?|altitudes?|levels|vertical"
_PLAIN_UNITS = r"(?:[mc]m|ft|feet|inches|(?:milli|centi)?met(?:re|er)s)"
"""Those that no title has in another sense, as it may have `yard` or `foot`."""
_SCALED = re.compile(r"\W*(\d+ ?[*/^\u00d7]|[^\W\d]+ ?[*/\u00d7] ?\d|ft\W?in\b)")
_MARKS = {"'": FOOT, '"': 0.0254}
_STATED_UNIT = re.compile(
    r"(?:\b(?:units?|einheit(?:en)?|unités?|unidad(?:es)?)\b(?: of (?:length|measure\w*))?\W*(?:is |are |in )?"
    rf"|\b(?:{_ALL_AXES}|{_ACROSS}|{_UP})\b[\w ]*?\bin (?!\d[\d.]* ?[a-z]+ [a-z])"  # Not `heights in 5 cm steps`.
    rf"|\b(?:points|data)\b[\w ]*?\bin (?={_PLAIN_UNITS}\b)"
    rf"|(?:^\W*(?:in )?|[(\[](?:in )?)(?={_PLAIN_UNITS}\W*$)"  # As in `# mm` and `Survey (feet)`.
    r")(?!(?-i:NM|MI)\b)(?=(\w[\w .]*))",  # Those two are states, as in `NM State Plane`.
    re.IGNORECASE,
)
_OTHER_ORDER = re.compile(r"\b(?:P?(?:NE[ZHU]|YXZ|XZY|ZYX)|P(?:EN[ZH]|XYZ))[CD]?\b|\b(?:yxz|xzy|zyx|pnezd?|penzd?)\b")
"""Surveyors' short names for an order of columns, such as PNEZD: point, northing, easting, height, description."""
_OTHER_QUANTITY = re.compile(
    r"\b(angles?|angular|time|intensity|temperature|pressure|speed|velocity|range|accuracy|precision|errors?"
    r"|resolution|size|spacing|width|diameter|antenna|instrument)\b",
    re.IGNORECASE,
)


class Name(NamedTuple):
    """A cell of a header, taken apart."""

    words: tuple[str, ...]
    """In lower case, without the unit."""
    unit: float | None
    """In metres, or `DEGREES`."""
    remark: tuple[str, ...]
    """The words in brackets, if they hold no unit."""


@functools.lru_cache(maxsize=1024)
def parse_name(cell: str) -> Name:
    main, bracketed = [*re.split(r"[(\[{]", cell[:200].translate(_SIGNS), maxsplit=1), ""][:2]
    words, unit = _words(main), unit_in(bracketed)
    for count in (4, 3, 2, 1) if unit is None else ():
        if len(words) > count and "".join(words[-count:]) in _UNITS:
            return Name(words[:-count], _UNITS["".join(words[-count:])], _words(bracketed))
    return Name(words, unit, () if unit else _words(bracketed))


def _words(text: str) -> tuple[str, ...]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", re.sub(r"(?i)^scalar_", "", text))
    return tuple(re.findall(r"[^\W\d_]+|\d+", spaced.lower()))


def unit_in(text: str) -> float | None:
    """The metres in the unit that some text starts with, as in `ft`, `m above sea level`, `in mm` and `0.5 m`."""
    if _SCALED.match(text):  # `m * 1000` may be millimetres or kilometres.
        return None
    if mark := _MARKS.get(text.strip("()[]{} ")):
        return mark
    factor = re.match(r"\W*?(\d+(?:\.\d+)?(?:e-?\d+)?) ?(?=[^\W\d])", text)
    words = _words(text[factor.end() :] if factor else text.translate(_SIGNS))
    while len(words) > 1 and _QUALIFIER.fullmatch(words[0]):
        words = words[1:]
    unit = next((_UNITS[name] for count in (4, 3, 2, 1) if (name := "".join(words[:count])) in _UNITS), None)
    if unit is None or factor is None:
        return unit
    return unit * float(factor[1]) if 0 < unit * float(factor[1]) < math.inf else None


def with_unit(axis: str, metres: float) -> str:
    """The name of a column from which `parse_name` gets this unit back."""
    known = (names.split()[0] for size, names in _SPELLINGS.items() if math.isclose(size, metres, rel_tol=1e-9))
    return f"{axis} ({next(known, f'{metres!r} m')})"


def is_qualifier(cell: str) -> bool:
    return all(map(_QUALIFIER.fullmatch, _words(cell)))


def find_axes(header: Sequence[str]) -> list[list[int]]:
    """For x, y and z, the columns that have the best of its names."""
    found = []
    for axis in range(3):
        ranks = [_rank(cell, axis) for cell in header]
        best = min(filter(None, ranks), default=None)
        found.append([index for index, rank in enumerate(ranks) if rank and rank == best])
    return found


@functools.lru_cache(maxsize=4096)
def _rank(cell: str, axis: int) -> tuple[int, int] | None:
    """Lower for a likelier name of an axis; None for any other."""
    if cell.partition(" (")[0] == "xyz"[axis]:
        return 0, 0
    words = parse_name(cell).words
    whole = re.sub(rf"^(?:{_AFFIXES})(?=[xyz]$)|(?<=^[xyz])(?:{_AFFIXES})$", "", "".join(words))
    bare = "".join(word for word in words if not _QUALIFIER.fullmatch(word))
    return next(((tier, _RANKS[axis][stem]) for tier, stem in ((1, whole), (2, bare)) if stem in _RANKS[axis]), None)


def name_header(path: Path, header: Sequence[str], width: int) -> list[str]:
    """The columns' names, with x, y and z for the axes. A header that leaves any doubt about those is refused."""
    axes = find_axes(header)
    fix = "Rename them, or name them with --columns, as in --columns id,y,x,z."
    for axis, found in zip("xyz", axes, strict=True):
        if len(found) != 1:
            cause = f"{'several' if found else 'none'} of the columns {excerpt(', '.join(header))} could be {axis}"
            raise InputError(f"{path}, header: {cause}. {fix}")
    if any(header[width:]):
        raise InputError(f"{path}, header: {excerpt(' '.join(header))} does not fit its {width} columns. {fix}")
    for ranks, (index,) in zip(_RANKS, axes, strict=True):
        if any(word not in ranks and not is_qualifier(word) for word in parse_name(header[index]).remark):
            raise _unclear(path, header[index])
    names, taken = [], set("xyz")
    for index, cell in enumerate([*header, *[""] * width][:width]):
        name = "xyz"[axes.index([index])] if [index] in axes else unused_name(cell or f"column_{index + 1}", taken)
        names.append(name)
        taken.add(name)
    return names


def check_titles(path: Path, text: Sequence[str]) -> None:
    """Refuse a table without a header whose lines of text give its columns another order than x, y, z."""
    for line in (each[:500] for each in text):
        first = re.search(r"\b(northings?|latitudes?|eastings?|longitudes?)\b(?!\W*\d)", line, re.IGNORECASE)
        if _OTHER_ORDER.search(line) or (first and first[0].lower().startswith(("north", "lat"))):
            raise InputError(
                f"{path}, header: {excerpt(line)} may say that the columns do not start with x, y and z. "
                "Name them with --columns, as in --columns id,y,x,z."
            )


def _unclear(path: Path, cell: str) -> InputError:
    return InputError(
        f"{path}, header: {excerpt(cell)} says something about an axis or its unit that is not understood. "
        "Name the columns with any unit, as in --columns 'x (ft),y (ft),z (ft)'."
    )


def find_units(
    path: Path, axes: Sequence[int], rows: Sequence[Sequence[str]], text: Sequence[str], *, strict: bool
) -> list[float]:
    """Metres in a unit of each axis, or `DEGREES`. An axis without a unit takes another's, and otherwise metres.

    Args:
        path: The file, for messages.
        axes: The columns of x, y and z.
        rows: The cells of the header, and of other rows above the data, such as one of units. Earlier ones win.
        text: All the lines above the data, in which a sentence may give the unit.
        strict: Refuse a stated unit that is not understood.
    """
    units: list[float | None] = [None] * 3
    for row in (row for row in rows if len(row) > max(axes)):
        cells = [row[index] for index in axes]
        names = [parse_name(cell) for cell in cells]
        is_header = sum(map(bool, find_axes(cells))) > 1
        found = [name.unit or (None if is_header else unit_in(cell)) for name, cell in zip(names, cells, strict=True)]
        if is_header and any(word.startswith("lat") for word in names[1].words):
            found[:2] = found[0] or DEGREES, found[1] or DEGREES
        for cell, unit in zip(cells, found, strict=True):
            if strict and not is_header and unit is None and not is_qualifier(cell):
                raise _unclear(path, cell)
        units = [old or new for old, new in zip(units, found, strict=True)]
    units[:2] = units[0] or units[1], units[1] or units[0]
    if not all(units):
        headers = {" ".join(row) for row in rows}  # In those, a unit belongs to its own column.
        stated = _units_in_sentences(path, [line for line in text if line not in headers], strict=strict)
        units = [unit or stated.get(scope, stated.get("xyz")) for unit, scope in zip(units, _SCOPES, strict=True)]
    lengths = [unit for unit in units if unit and unit != DEGREES]
    return [unit or next(iter(lengths), 1.0) for unit in units]


def _units_in_sentences(path: Path, text: Sequence[str], *, strict: bool) -> dict[str, float]:
    """The metres in the units that some lines state, for `xy`, for `z`, and for `xyz`."""
    found: dict[str, float] = {}
    for line in (" ".join(each[:500].split()) for each in text):
        start, lengths = 0, []
        for stated in _STATED_UNIT.finditer(line):
            subject, start = line[start : stated.end()], stated.end()
            unit = unit_in(stated[1])
            if unit and re.match(r"[:=] ?-?\d", line[stated.end(1) :]):  # As in `Sensor height in cm: 150`.
                continue
            if _OTHER_QUANTITY.search(re.split(r"[,;.]\s", subject)[-1]) or unit == DEGREES:
                continue
            if unit is None:
                if strict and re.match(r"(?i)units? *[:=]", stated[0]):
                    raise _unclear(path, line)
                continue
            lengths.append(unit)
            if found.setdefault(_scope(subject), unit) != unit and strict:
                raise _unclear(path, line)
        if strict and lengths and _names_another_unit(line, lengths):
            raise _unclear(path, line)
    return found


def _scope(subject: str) -> str:
    """The axes that some words speak of."""
    across, up = (bool(re.search(rf"\b({names})\b", subject, re.IGNORECASE)) for names in (_ACROSS, _UP))
    if across == up:
        return "xyz"
    return "xy" if across else "z"


def _names_another_unit(line: str, lengths: list[float]) -> bool:
    """As `Units: feet across, metres up` does. A measurement, such as `5 mm`, names none. Both feet count as one."""
    if _OTHER_QUANTITY.search(line):
        return False
    named = [unit_in(word) or 1.0 for word in re.findall(rf"(?<!\d )\b(?:m|(?i:{_PLAIN_UNITS}))\b", line)]
    return any(not any(math.isclose(unit, each, rel_tol=1e-5) for each in lengths) for unit in named)
