"""Writing LAS and LAZ. A cloud that came from such a file keeps its header, grid and coordinate system."""

import contextlib
import copy
import itertools
import logging
import math
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

import voxloom
from voxloom.errors import InputError
from voxloom.geometry.cloud import PointCloud
from voxloom.io import crs
from voxloom.io.columns import RGB, Layout, blocks, header_word, holds, plain_name, quantise
from voxloom.io.formats.las import CHUNK, MISSING_NOTE, NOTES_RECORD, laz_backend
from voxloom.io.header_metadata import write_notes

_log = logging.getLogger(__name__)

_LARGEST = 2**31 - 2
_LONGEST_NAME = 26
_MOST_EXTRA_DIMENSIONS = 341
_LARGEST_RECORD = 2**16 - 1
_OLD_CLASSES = 32
_MODERN_FORMAT = {0: 6, 1: 6, 2: 7, 3: 7, 4: 9, 5: 10}
_COLORED_FORMAT = {0: 2, 1: 3, 4: 5, 6: 7, 9: 10}
_STALE_RECORDS = ("copc", "entwine", "laszip encoded", "LAStools", NOTES_RECORD[0])


def write_laz(path: Path, cloud: PointCloud) -> list[str]:
    return write_las(path, cloud, compress=True)


def write_las(path: Path, cloud: PointCloud, *, compress: bool = False) -> list[str]:
    """Fields go into the standard dimensions where they fit, and into extra bytes otherwise. Returns what was lost."""

    header, layout = _new_header(cloud), Layout()
    missing = _rows_without_a_place(cloud)
    xyz = cloud.xyz
    stand_in = xyz[missing.argmin()] if not missing.all() else np.zeros(3)
    _place_fields(header, cloud, layout)
    notes = write_notes(cloud, layout.renamed)
    if missing.any():
        _log.warning("LAS cannot hold invalid points, so %d rows are flagged as withheld.", missing.sum())
        withheld = layout.columns.get("withheld", np.zeros(1, bool)) != 0
        notes += [] if (withheld & ~missing).any() else [MISSING_NOTE]
        layout.columns["withheld"] = withheld | missing
    header.scales, header.offsets = _choose_grid(cloud, xyz[~missing] if missing.any() else xyz)
    with _writer(path, header, notes, compress) as writer:
        for rows in blocks(len(cloud), CHUNK):
            placed = np.where(missing[rows, None], stand_in, xyz[rows])
            writer.write_points(_records(header, cloud, layout, placed, rows))
    return layout.lost


def write_las_parts(path: Path, parts: Iterator[PointCloud], *, compress: bool) -> None:
    """Runs of rows from one LAS file, which have the same fields, on that file's grid. The first gives the header."""

    first = next(parts)
    header, layout, source = _new_header(first), Layout(), first.metadata["las_header"]
    _place_fields(header, first, layout)
    header.scales, header.offsets = source.scales, source.offsets
    with _writer(path, header, write_notes(first, layout.renamed), compress) as writer:
        for part in itertools.chain([first], parts):
            _place_fields(_new_header(part), part, layout := Layout())
            placed = np.where(np.isfinite(part.xyz), part.xyz, source.mins)
            writer.write_points(_records(header, part, layout, placed, slice(None)))


@contextlib.contextmanager
def _writer(path: Path, header: Any, notes: list[str], compress: bool) -> Iterator[Any]:
    import laspy

    if notes:
        content = "\n".join(notes).encode()[:_LARGEST_RECORD]
        header.vlrs.append(laspy.VLR(*NOTES_RECORD, "Names and units", content))
    later = [each for each in header.evlrs or () if each.user_id not in _STALE_RECORDS]
    options = {"laz_backend": laz_backend(parallel=True), "closefd": False, "encoding_errors": "replace"}
    with _opened(path) as file, laspy.LasWriter(file, header, do_compress=compress, **options) as writer:
        yield writer
        if later:
            writer.write_evlrs(laspy.vlrs.vlrlist.VLRList(later))


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[IO[bytes]]:
    """The compressor hides a failed write inside an error of its own."""
    import lazrs

    with path.open("wb+") as file:
        try:
            yield file
        except lazrs.LazrsError as error:
            raise OSError(f"the disk refused the compressed points ({error})") from None


def _records(header: Any, cloud: PointCloud, layout: Layout, xyz: np.ndarray, rows: slice) -> Any:
    import laspy

    points = laspy.PackedPointRecord.zeros(len(xyz), header.point_format)
    for axis, name in enumerate("XYZ"):
        points.array[name] = ((xyz[:, axis] - header.offsets[axis]) / header.scales[axis]).round()
    if cloud.colors is not None:
        top = cloud.metadata.get("color_top", 65535)
        for name, channel in zip(RGB, quantise(cloud.colors[rows], top).T, strict=True):
            points.array[name] = channel
    for name in {"return_number", "number_of_returns"} - layout.columns.keys():
        points[name] = np.ones(len(xyz), np.uint8)
    for name, values in layout.columns.items():
        if name in points.array.dtype.names:
            points.array[name] = values[rows]
        else:
            points[name] = values[rows].astype(np.uint8)
    return points


def _new_header(cloud: PointCloud) -> Any:
    """The source's header without its extra dimensions, in a point format that has room for the cloud."""
    import laspy

    source = cloud.metadata.get("las_header")
    number = 6 if source is None else source.point_format.id
    classes = cloud.fields.get("classification")
    if classes is not None and classes.dtype.kind in "iuf" and classes.max(initial=0) >= _OLD_CLASSES:
        number = _MODERN_FORMAT.get(number, number)
    number = _COLORED_FORMAT.get(number, number) if cloud.colors is not None else number
    minor = max(2, 4 if number >= 6 or source is None else source.version.minor, 3 if number >= 4 else 0)
    header = laspy.LasHeader(version=f"1.{minor}", point_format=number)
    header.generating_software = f"voxloom {voxloom.__version__}"
    if source is None:
        header.vlrs.extend(_unit_records(cloud))
        header.global_encoding.wkt = not header.vlrs
        return header
    for name in ("file_source_id", "uuid", "system_identifier", "global_encoding", "evlrs"):
        setattr(header, name, copy.deepcopy(getattr(source, name)))
    stale = [each for each in source.vlrs if each.user_id in _STALE_RECORDS or type(each).__name__ == "ExtraBytesVlr"]
    header.vlrs.extend(copy.deepcopy([each for each in source.vlrs if not any(each is old for old in stale)]))
    return header


def _unit_records(cloud: PointCloud) -> list[Any]:
    """GeoTIFF keys that give the units alone, for a cloud that is not in metres and has no coordinate system."""
    import laspy

    if (cloud.unit_lengths == 1).all():
        return []
    codes = [
        next((code for code, size in crs.unit_codes().items() if math.isclose(size, length, rel_tol=1e-7)), None)
        for length in cloud.unit_lengths[1:]
    ]
    if None in codes:
        return []
    keys = [crs.MODEL_KEY, 0, 1, 1, crs.LINEAR_UNIT_KEY, 0, 1, codes[0], crs.VERTICAL_UNIT_KEY, 0, 1, codes[1]]
    return [laspy.VLR("LASF_Projection", 34735, "Units", struct.pack("<16H", 1, 1, 0, 3, *keys))]


def _place_fields(header: Any, cloud: PointCloud, layout: Layout) -> None:
    import laspy

    standard = {each.name: each for each in header.point_format.dimensions if each.name not in (*"XYZ", *RGB)}
    by_plain_name = {plain_name(name): name for name in standard}
    reserved = [*"xyzXYZ", *RGB, *standard, *header.point_format.dtype().names, *laspy.point.dims.OLD_LASPY_NAMES]
    fields = dict(layout.numeric_fields(cloud))
    for name, values in fields.items():
        target = by_plain_name.get(plain_name(name))
        free = target == name or (target not in fields and target not in layout.columns)
        if target and free and _fits(standard[target], values):
            layout.add(name, target, values, split=False)
            continue
        if target == "intensity" and free and values.ndim == 1:
            layout.columns[target] = _as_intensity(values)
        whole = values.ndim == 1 or values.shape[1] in (2, 3) or (values.dtype == np.uint8 and 3 < values.shape[1] < 8)
        if len(layout.columns.keys() - standard) + (1 if whole else values.shape[1]) > _MOST_EXTRA_DIMENSIONS:
            layout.lost.append(f"the field '{name}'")
        else:
            layout.add(name, header_word(name)[:_LONGEST_NAME], values, split=not whole, reserved=reserved)
    source = cloud.metadata.get("las_header")
    described = {each.name: each.description for each in source.point_format.extra_dimensions} if source else {}
    header.add_extra_dims(
        [
            laspy.ExtraBytesParams(name, np.dtype((values.dtype.str[1:], values.shape[1:])), described.get(name, ""))
            for name, values in layout.columns.items()
            if name not in standard
        ]
    )


def _fits(dimension: Any, values: np.ndarray) -> bool:
    if values.ndim > 1 or not holds(dimension.dtype or np.uint8, values):
        return False
    return dimension.dtype is not None or values.max(initial=0) < 2**dimension.num_bits


def _as_intensity(values: np.ndarray) -> np.ndarray:
    """Intensities spread over 16 bits, for viewers. The exact ones are stored beside them."""
    finite = np.nan_to_num(values.astype(np.float32), posinf=0, neginf=0).astype(np.float64)
    low, high = finite.min(initial=0), finite.max(initial=1)
    return ((finite - low) / (high - low) * 65535).round().astype(np.uint16)


def _rows_without_a_place(cloud: PointCloud) -> np.ndarray:
    """Rows that are not finite; and the (0, 0, 0) of missing returns too, where the cloud is too far from it."""
    xyz, valid = cloud.xyz, cloud.located
    if valid.all() or (valid.any() and np.abs(xyz[valid.argmax()]).max() > 1e5):
        return ~valid
    return ~np.isfinite(xyz).all(axis=1)


def _choose_grid(cloud: PointCloud, xyz: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The scales and offsets: the source's if the points still lie on them, and otherwise from the bounds."""
    source = cloud.metadata.get("las_header")
    grids = []
    for axis, values in enumerate(xyz.T):
        low, high = (float(values.min()), float(values.max())) if len(values) else (0.0, 0.0)
        if high - low > 1e15:
            raise InputError(f"{cloud.name} spans {high - low:.3g} units, too far for LAS. Write a .ply file.")
        span = 10.0 ** math.ceil(math.log10(high - low)) if high - low > 1e-9 else 1e-3
        middle = round((low + high) / 2 / max(span, 1.0)) * max(span, 1.0)
        finest = 1e-9 if cloud.metadata.get("geographic") and axis < 2 else min(1e-6, span * 1e-6)
        options = [] if source is None else [(source.scales[axis], source.offsets[axis])]
        options += [(10.0**power, middle) for power in range(7, -13, -1) if 10.0**power >= finest * 0.99]
        options = [each for each in options if max(high - each[1], each[1] - low) < abs(each[0]) * _LARGEST]
        usual = (each for each in options if each[0] <= 1e-3 or (source and each[0] == source.scales[axis]))
        grids.append(next((each for each in usual if _lie_on(values, *each)), options[-1]))
    scales, offsets = np.array(grids).T
    return scales.copy(), offsets.copy()


def _lie_on(values: np.ndarray, scale: float, offset: float) -> bool:
    steps = ((values[rows] - offset) / scale for rows in blocks(len(values)))
    return all(np.abs(each - each.round()).max() * abs(scale) < min(1e-8, abs(scale) / 100) for each in steps)
