"""The name and the units of a coordinate system, from well-known text or GeoTIFF keys."""

import functools
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

FOOT, SURVEY_FOOT = 0.3048, 1200 / 3937
MODEL_KEY, LINEAR_UNIT_KEY, VERTICAL_UNIT_KEY = 1024, 3076, 4099

_UNIT_NAMES = {1.0: "metre", FOOT: "foot", SURVEY_FOOT: "US survey foot", 0.01: "centimetre", 0.001: "millimetre"}
_GEOGRAPHIC_KEY, _PROJECTED_KEY, _UNIT_SIZE_KEY, _VERTICAL_KEY, _USER_DEFINED = 2048, 3072, 3077, 4096, 32767
_METRES_PER_DEGREE = 111_195.0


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


@functools.cache
def unit_codes() -> dict[int, float]:
    """Metres in each unit of length of the EPSG registry, by its code."""
    from pyproj.database import get_units_map

    return {int(unit.code): _exact(unit.conv_factor) for unit in get_units_map("EPSG", "linear").values()}


def from_wkt(text: str) -> Crs | None:
    """Version 1 or 2 of well-known text."""
    parts = _parts(text)
    main = next((each for each in parts if not each.is_vertical), None)
    if main is None:
        return None
    height = next((_unit(each) for each in parts if each.is_vertical), None)
    return Crs(main.name, _unit(main) or 1.0, height, main.is_geographic)


@functools.lru_cache(maxsize=64)
def _parts(definition: str) -> tuple[Any, ...]:
    """pyproj's horizontal and vertical systems in a definition; none if it is not one."""
    import pyproj

    try:
        system = pyproj.CRS(definition)
    except pyproj.exceptions.CRSError:
        return ()
    return tuple(each.source_crs if each.is_bound else each for each in system.sub_crs_list or [system])


def _unit(system: Any) -> float | None:
    if system.is_geographic or not system.axis_info:
        return None
    name, metres = system.axis_info[0].unit_name.lower(), system.axis_info[0].unit_conversion_factor
    if metres == 1 and re.search("f(oo|ee)?t", name):  # Some writers give every unit size 1.
        return SURVEY_FOOT if "us" in name else FOOT
    return _exact(metres) if 0 < metres < math.inf else None


def _exact(metres: float) -> float:
    """The survey foot has no finite decimal, and each writer rounds it in its own way."""
    return SURVEY_FOOT if math.isclose(metres, SURVEY_FOOT, rel_tol=1e-9) else metres


def _unit_of_code(code: int) -> float | None:
    return next(map(_unit, _parts(f"EPSG:{code}")), None) if 0 < code < _USER_DEFINED else None


def from_geo_keys(keys: Mapping[int, float]) -> Crs | None:
    """The numeric keys of a GeoTIFF directory."""
    projected, vertical = int(keys.get(_PROJECTED_KEY, 0)), int(keys.get(_VERTICAL_KEY, 0))
    size = keys.get(_UNIT_SIZE_KEY, 0)
    unit = unit_codes().get(int(keys.get(LINEAR_UNIT_KEY, 0)), size if 0 < size < math.inf else None)
    geographic = keys.get(MODEL_KEY, 2 if _GEOGRAPHIC_KEY in keys else 1) == 2 and not projected
    code = int(keys.get(_GEOGRAPHIC_KEY, 0)) if geographic else projected
    if not (code or unit or geographic):
        return None
    name = f"EPSG:{code}" if 0 < code < _USER_DEFINED else "user-defined" if code or geographic else ""
    height = unit_codes().get(int(keys.get(VERTICAL_UNIT_KEY, 0))) or _unit_of_code(vertical)
    return Crs(name, unit or _unit_of_code(projected) or 1.0, height, geographic)
