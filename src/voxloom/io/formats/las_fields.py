"""Finding a place in a LAS point for each field of a cloud."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from voxloom.geometry.cloud import PointCloud
from voxloom.io.columns import RGB, Columns, Layout, holds, numeric_fields, plain_name
from voxloom.io.formats.las import RANK_NOTE, SCAN_ANGLE_STEP
from voxloom.io.formats.las_header import ExtraDimension, LasHeader, standard_format

FIRST_MODERN_FORMAT = 6

_WIDER_FORMATS = {
    0: (1, 2, 3),
    1: (3, 4, 5),
    2: (3,),
    3: (5,),
    4: (5,),
    6: (7, 8, 9, 10),
    7: (8, 10),
    8: (10,),
    9: (10,),
}
_MODERN_FORMAT = {0: 6, 1: 6, 2: 7, 3: 7, 4: 9, 5: 10}
_OTHER_NAMES = {"infrared": "nir", "scanchannel": "scanner_channel", "returnnum": "return_number"}
"""PDAL's, in plain form."""
_NAME_BYTES, _SHORTENED_NAME_BYTES = 32, 26
_MOST_EXTRA_DIMENSIONS = 341
"""As many as one record can describe."""
_OVERLAP_CLASS = 12


@dataclass
class Placement:
    point_format: int
    standard: Columns = field(default_factory=dict)
    """By the name of the standard dimension."""
    extra: dict[str, tuple[ExtraDimension, np.ndarray]] = field(default_factory=dict)
    """Each extra dimension in its order, with the numbers to store."""
    renamed: dict[str, tuple[str, int]] = field(default_factory=dict)
    """As in `Layout`."""
    notes: list[str] = field(default_factory=list)


def place_fields(cloud: PointCloud, source: LasHeader) -> Placement:
    """Fields keep the extra dimensions that they came from, take standard ones where they fit, or get new ones."""
    import laspy

    fields = dict(numeric_fields(cloud))
    placed = Placement(_choose_format(fields, source, cloud.colors is not None))
    dimensions = _standard_dimensions(placed.point_format)
    kept: dict[str, tuple[ExtraDimension, np.ndarray]] = {}
    for name, dimension in source.dimensions.items():
        has_room = len(kept) < _MOST_EXTRA_DIMENSIONS and name in fields and name not in dimensions
        if has_room and (stored := dimension.stored(fields[name])) is not None:
            kept[name] = dimension, stored
    rest = {name: values for name, values in fields.items() if name not in kept}
    for name, target in _standard_names(rest, dimensions).items():
        if _fits(dimensions[target], rest[name]):
            placed.standard[target] = rest.pop(name)
            placed.renamed |= {target: (name, 0)} if target != name else {}
        elif target == "intensity" and rest[name].ndim == 1:
            placed.standard[target] = _as_intensity(rest[name])
    if placed.point_format >= FIRST_MODERN_FORMAT:
        _modernise(placed, rest, source)
    packed = standard_format(placed.point_format).dtype().names
    reserved = [*"xyzXYZ", *RGB, *dimensions, *packed, *laspy.point.dims.OLD_LASPY_NAMES, *kept]
    added = _new_dimensions(rest, source, reserved, _MOST_EXTRA_DIMENSIONS - len(kept), placed.renamed)
    # Bytes that no record describes can only come last.
    placed.extra = dict(sorted((kept | added).items(), key=lambda item: not item[1][0].is_described))
    return placed


def _choose_format(fields: Columns, source: LasHeader, colored: bool) -> int:
    """The source's point format, unless a wider one has room for the colours or for more of the fields."""
    first = source.point_format.id if source.block["signature"] else FIRST_MODERN_FORMAT
    fields = {name: values for name, values in fields.items() if name not in source.dimensions}
    modern = _MODERN_FORMAT.get(first, first)
    options = dict.fromkeys([first, *_WIDER_FORMATS.get(first, ()), modern, *_WIDER_FORMATS.get(modern, ())])
    colored = colored or _has_colors(first)
    verdicts: dict[tuple[str, int], bool] = {}

    def fields_held(number: int) -> int:
        dimensions, held = _standard_dimensions(number), 0
        for name, target in _standard_names(fields, dimensions).items():
            key = name, dimensions[target].num_bits
            if key not in verdicts:
                verdicts[key] = _fits(dimensions[target], fields[name])
            held += verdicts[key]
        return held + (number >= FIRST_MODERN_FORMAT and "scan_angle_rank" in fields)

    return max((number for number in options if _has_colors(number) == colored), key=fields_held)


def _has_colors(number: int) -> bool:
    return number in (2, 3, 5, 7, 8, 10)


def _standard_dimensions(number: int) -> dict[str, Any]:
    return {each.name: each for each in standard_format(number).dimensions if each.name not in (*"XYZ", *RGB)}


def _standard_names(fields: Columns, dimensions: dict[str, Any]) -> dict[str, str]:
    """For the fields that are named like a standard dimension, its name. The exact spelling has the first claim."""
    by_plain_name = {plain_name(name): name for name in dimensions} | _OTHER_NAMES
    owners = {name: name for name in fields if name in dimensions}
    for name, values in fields.items():
        target = by_plain_name.get(plain_name(name), "")
        if target in dimensions and not _is_angle_in_degrees(name, values):
            owners.setdefault(target, name)
    return {name: target for target, name in owners.items()}


def _is_angle_in_degrees(name: str, values: np.ndarray) -> bool:
    """As CloudCompare exports it."""
    return plain_name(name) == "scanangle" and name != "scan_angle" and values.dtype.kind == "f"


def _fits(dimension: Any, values: np.ndarray) -> bool:
    if values.ndim > 1 or not holds(dimension.dtype or np.uint8, values):
        return False
    return dimension.dtype is not None or values.max(initial=0) < 2**dimension.num_bits


def _as_intensity(values: np.ndarray) -> np.ndarray:
    """Intensities spread over 16 bits, for viewers. The exact ones are stored beside them."""
    finite = np.nan_to_num(values.astype(np.float32), posinf=0, neginf=0).astype(np.float64)
    low, high = finite.min(initial=0), finite.max(initial=1)
    return ((finite - low) / (high - low) * 65535).round().astype(np.uint16)


def _modernise(placed: Placement, rest: Columns, source: LasHeader) -> None:
    """Fill in what formats 6 to 10 hold in another way: finer scan angles, and overlap as a flag."""
    for name, values in tuple(rest.items()):
        if values.ndim == 1 and (plain_name(name) == "scananglerank" or _is_angle_in_degrees(name, values)):
            steps = (np.nan_to_num(values.astype(np.float64)).clip(-180, 180) / SCAN_ANGLE_STEP).round()
            angles = placed.standard.setdefault("scan_angle", steps.astype(np.int16))
            if name == "scan_angle_rank" and holds("i1", values) and np.array_equal(angles, steps):
                placed.notes.append(RANK_NOTE)
                del rest[name]
    if (
        source.block["signature"]
        and source.point_format.id < FIRST_MODERN_FORMAT
        and "classification" in placed.standard
    ):
        placed.standard.setdefault("overlap", placed.standard["classification"] == _OVERLAP_CLASS)


def _new_dimensions(
    fields: Columns, source: LasHeader, reserved: list[str], room: int, renamed: dict[str, tuple[str, int]]
) -> dict[str, tuple[ExtraDimension, np.ndarray]]:
    layout = Layout(renamed=renamed)
    for name, values in fields.items():
        whole = values.ndim == 1 or values.shape[1] in (2, 3) or (values.dtype == np.uint8 and 3 < values.shape[1] < 8)
        if len(layout.columns) + (1 if whole else values.shape[1]) <= room:
            encoded = name.replace("\0", "_").encode(errors="replace") or b"field"
            if not whole or len(encoded) > _NAME_BYTES or name in reserved or name in layout.columns:
                encoded = encoded[:_SHORTENED_NAME_BYTES]  # Which leaves room for a number.
            layout.add(name, encoded.decode(errors="ignore"), values, split=not whole, reserved=reserved)
    described = {name: each.meaning[0] for name, each in source.dimensions.items()}
    return {
        name: (ExtraDimension.like(name.encode(), values, described.get(name, b"")), values)
        for name, values in layout.columns.items()
    }
