"""The name and the units of a coordinate system, from well-known text or GeoTIFF keys."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from voxloom.io.epsg_feet import foot_of

FOOT, SURVEY_FOOT = 0.3048, 1200 / 3937
UNIT_CODES = {9001: 1.0, 9002: FOOT, 9003: SURVEY_FOOT, 9005: 0.3047972654, 9036: 1000.0, 9096: 0.9144}
UNIT_CODES |= {1025: 0.001, 1033: 0.01}
MODEL_KEY, LINEAR_UNIT_KEY, VERTICAL_UNIT_KEY = 1024, 3076, 4099

_UNIT_NAMES = {1.0: "metre", FOOT: "foot", SURVEY_FOOT: "US survey foot", 0.01: "centimetre", 0.001: "millimetre"}
_GEOGRAPHIC_KEY, _PROJECTED_KEY, _UNIT_SIZE_KEY, _VERTICAL_KEY, _USER_DEFINED = 2048, 3072, 3077, 4096, 32767
_FLAT = ("PROJCS", "PROJCRS", "PROJECTEDCRS", "LOCAL_CS", "ENGCRS", "GEOCCS")
_GEOGRAPHIC = ("GEOGCS", "GEOGCRS", "GEOGRAPHICCRS", "GEODCRS")
_VERTICAL = ("VERT_CS", "VERTCS", "VERTCRS", "VERTICALCRS")
_METRES_PER_DEGREE = 111_195.0

Node = list[Any]
"""A keyword, then its values: text, or other nodes."""


@dataclass(frozen=True)
class Crs:
    name: str
    horizontal: float = 1.0
    """Metres in a unit of x and y; unused if they are degrees."""
    vertical: float | None = None
    geographic: bool = False

    def unit_lengths(self, latitude: float) -> tuple[float, float, float]:
        """Metres in a unit of each axis, near a latitude if x and y are degrees."""
        if self.geographic:
            return _METRES_PER_DEGREE * math.cos(math.radians(latitude)), _METRES_PER_DEGREE, self.vertical or 1.0
        return self.horizontal, self.horizontal, self.vertical or self.horizontal


def unit_name(metres: float) -> str:
    """What a unit of length is called."""
    known = (name for length, name in _UNIT_NAMES.items() if math.isclose(length, metres, rel_tol=1e-7))
    return next(known, f"{metres:.6g} m")


def from_wkt(text: str) -> Crs | None:
    """Version 1 or 2 of well-known text."""
    nodes = list(_parse(text))
    flat, geographic, vertical = (
        next((node for node in nodes if node[0] in keywords and len(node) > 1), None)
        for keywords in (_FLAT, _GEOGRAPHIC, _VERTICAL)
    )
    if (main := flat or geographic) is None:
        return None
    return Crs(str(main[1]), _unit(flat) or 1.0, _unit(vertical), geographic=flat is None)


def _parse(text: str) -> Iterator[Node]:
    """Every node, outermost first. A node is whole only once the iterator is used up."""
    open_nodes: list[Node] = [[""]]
    for quoted, keyword, closing, bare in re.findall(r'"([^"]*)"|(\w+)\s*[\[(]|([\])])|([^\s,\[\]()"]+)', text):
        if keyword:
            open_nodes[-1].append(node := [keyword.upper()])
            open_nodes.append(node)
            yield node
        elif not closing:
            open_nodes[-1].append(quoted or bare)
        elif len(open_nodes) > 1:
            open_nodes.pop()


def _unit(system: Node | None) -> float | None:
    children = [each for each in system or () if isinstance(each, list)]
    children += [each for axis in children if axis[0] == "AXIS" for each in axis if isinstance(each, list)]
    for _, name, size, *_ in (each for each in children if each[0] in ("UNIT", "LENGTHUNIT") and len(each) > 2):
        metres = float(size) if re.fullmatch(r"\d*\.?\d+\.?([eE][-+]?\d)?", str(size)) else 0.0
        if metres == 1 and re.search("f(oo|ee)?t", str(name), re.IGNORECASE):  # Some writers give every unit size 1.
            return SURVEY_FOOT if "us" in str(name).lower() else FOOT
        if metres > 0:
            return metres
    return None


def from_geo_keys(keys: Mapping[int, float]) -> Crs | None:
    """The numeric keys of a GeoTIFF directory."""
    projected, vertical = int(keys.get(_PROJECTED_KEY, 0)), int(keys.get(_VERTICAL_KEY, 0))
    size = keys.get(_UNIT_SIZE_KEY, 0)
    unit = UNIT_CODES.get(int(keys.get(LINEAR_UNIT_KEY, 0)), size if 0 < size < math.inf else None)
    geographic = keys.get(MODEL_KEY, 2 if _GEOGRAPHIC_KEY in keys else 1) == 2 and not projected
    code = int(keys.get(_GEOGRAPHIC_KEY, 0)) if geographic else projected
    if not (code or unit or geographic):
        return None
    name = f"EPSG:{code}" if 0 < code < _USER_DEFINED else "user-defined" if code or geographic else ""
    height = UNIT_CODES.get(int(keys.get(VERTICAL_UNIT_KEY, 0)), UNIT_CODES.get(foot_of(vertical)))
    return Crs(name, unit or UNIT_CODES.get(foot_of(projected), 1.0), height, geographic)
