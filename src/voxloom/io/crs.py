"""The name and the units of a coordinate system, from well-known text or GeoTIFF keys."""

import functools
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from voxloom.geometry.cloud import PointCloud

FOOT, SURVEY_FOOT = 0.3048, 1200 / 3937
_MODEL_KEY, _LINEAR_UNIT_KEY, _VERTICAL_UNIT_KEY = 1024, 3076, 4099

_UNIT_NAMES = {1.0: "metre", FOOT: "foot", SURVEY_FOOT: "US survey foot", 0.01: "centimetre", 0.001: "millimetre"}
_GEOGRAPHIC_KEY, _PROJECTED_KEY, _UNIT_SIZE_KEY, _VERTICAL_KEY, _USER_DEFINED = 2048, 3072, 3077, 4096, 32767
_UNNAMED = "Unnamed local system"
"""What a system that gives only units is called in well-known text."""
_METRES_PER_DEGREE = 111_195.0


@dataclass(frozen=True)
class Crs:
    name: str
    horizontal: float = 1.0
    """Metres in a unit of x and y; unused if they are degrees."""
    vertical: float | None = None
    geographic: bool = False
    vertical_code: int = 0
    """The EPSG code of the system of heights, where GeoTIFF keys give one."""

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
def _unit_codes() -> dict[int, float]:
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
    return Crs("" if main.name == _UNNAMED else main.name, _unit(main) or 1.0, height, main.is_geographic)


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
    if not keys:
        return None
    projected, vertical = int(keys.get(_PROJECTED_KEY, 0)), int(keys.get(_VERTICAL_KEY, 0))
    size = keys.get(_UNIT_SIZE_KEY, 0)
    unit = _unit_codes().get(int(keys.get(_LINEAR_UNIT_KEY, 0)), size if 0 < size < math.inf else None)
    geographic = keys.get(_MODEL_KEY, 2 if _GEOGRAPHIC_KEY in keys else 1) == 2 and not projected
    code = int(keys.get(_GEOGRAPHIC_KEY, 0)) if geographic else projected
    if not (code or unit or geographic):
        return None
    name = f"EPSG:{code}" if 0 < code < _USER_DEFINED else "user-defined" if code or geographic else ""
    height = _unit_codes().get(int(keys.get(_VERTICAL_UNIT_KEY, 0))) or _unit_of_code(vertical)
    return Crs(name, unit or _unit_of_code(projected) or 1.0, height, geographic, vertical)


def in_system(cloud: PointCloud, system: Crs | None) -> PointCloud:
    """The same rows, with the name and the units of the system that their file states."""
    if system is None:
        return cloud
    latitude = float(np.nan_to_num(cloud.xyz[:1, 1]).sum())
    if system.geographic and not abs(latitude) < 90:  # These cannot be degrees, whatever the file says.
        system = Crs(system.name)
    lengths = system.unit_lengths(latitude)
    metadata = {**cloud.metadata, "crs": system.name, "geographic": system.geographic}
    if len(set(lengths)) > 1:
        metadata["unit_lengths"] = lengths
    return PointCloud(cloud.xyz, cloud.colors, cloud.fields, system.horizontal, metadata)


def look_up(name: str, wkt: str | None = None) -> str:
    """The well-known text of a code, a definition or a name in the registry; or nothing. `wkt` is used if it fits."""
    import pyproj

    if wkt and (stated := from_wkt(wkt)) and stated.name == name:
        return wkt
    if not _parts(name):
        return ""
    system = pyproj.CRS(name)
    is_definition = re.fullmatch(r"\w+(:[\w.]*)+(\+[\w:]+)?|\d+", name) or "[" in name or "proj=" in name
    return _as_text(system) if is_definition or system.name == name else ""  # PROJ takes any name that is near.


def to_wkt(system: Crs) -> str:
    """The well-known text of what GeoTIFF keys gave by codes and units; nothing for a user-defined projection."""
    import pyproj

    parts = _parts(system.name or f'LOCAL_CS["{_UNNAMED}",UNIT["metre",1]]') if system.name != "user-defined" else ()
    if not parts:
        return ""
    flat = parts[0] if system.geographic else _in_unit(parts[0], system.horizontal)
    heights = [each for each in _parts(f"EPSG:{system.vertical_code}") if each.is_vertical]
    if not heights and system.vertical in (None, system.horizontal):
        return _as_text(flat)
    height = heights[0] if heights else pyproj.CRS('VERT_CS["unknown",VERT_DATUM["unknown",2005],UNIT["metre",1]]')
    height = _in_unit(height, system.vertical or system.horizontal)
    return f'COMPD_CS["{flat.name} + {height.name}",{_as_text(flat)},{_as_text(height)}]'


def _in_unit(system: Any, metres: float) -> Any:
    if _unit(system) == metres:
        return system
    entries = system.to_json_dict()
    entries.pop("id", None)
    for axis in entries["coordinate_system"]["axis"]:
        axis["unit"] = {"type": "LinearUnit", "name": unit_name(metres), "conversion_factor": metres}
    return type(system).from_json_dict(entries)


def _as_text(system: Any) -> str:
    """Version 1, which LAS 1.4 asks for, if the system can be put that way."""
    import pyproj

    try:
        return system.to_wkt("WKT1_GDAL")
    except pyproj.exceptions.CRSError:
        return system.to_wkt()


@functools.lru_cache(maxsize=64)
def vertical_identity(name: str, wkt: str | None = None) -> str:
    """The EPSG code of a system's heights, or "" if it states none that has one."""
    code = next((each.to_epsg() for each in _parts(look_up(name, wkt) if name else "") if each.is_vertical), None)
    return f"EPSG:{code}" if code else ""


@functools.lru_cache(maxsize=64)
def horizontal_identity(name: str, wkt: str | None = None) -> str:
    """One text for a system of x and y however files spell it: its EPSG code if it has one, or else its name."""
    main = next((each for each in _parts(look_up(name, wkt) if name else "") if not each.is_vertical), None)
    stated = main.to_json_dict().get("id", {}) if main else {}
    code = stated["code"] if stated.get("authority") == "EPSG" else main and main.to_epsg()
    return f"EPSG:{code}" if code else name
