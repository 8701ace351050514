"""Reading LAS, LAZ and COPC, with their coordinate system and units."""

import contextlib
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from voxloom.errors import InputError
from voxloom.geometry.cloud import PointCloud
from voxloom.geometry.metadata import Metadata
from voxloom.io import crs
from voxloom.io.columns import RGB, Columns, blocks, stack
from voxloom.io.files import existing_file
from voxloom.io.formats import las_header as las
from voxloom.io.formats.laz import check_chunks, decompressing
from voxloom.io.header_metadata import apply_notes
from voxloom.io.limits import check_limit
from voxloom.io.text.numbers import CUT_SHORT, damaged, decode

CHUNK = 1_000_000
SCAN_ANGLE_STEP = 0.006
"""Degrees in a unit of `scan_angle`, which formats 6 to 10 have in place of the whole degrees of `scan_angle_rank`."""
MISSING_NOTE = "voxloom 1 withheld_is_missing true"
RANK_NOTE = "voxloom 1 scan_angle_is_rank true"


def checked_header(path: Path) -> las.LasHeader:
    """The header of a file whose size fits it."""
    with existing_file(path).open("rb") as file:
        header = las.read_header(path, file)
        _check_count(path, file, header)
        if header.block["format"] & las.COMPRESSED_BIT and header.point_count:
            check_chunks(path, file, header)
    return header


def read_las(path: Path, rows: slice | None = None) -> PointCloud:
    """Every point, or a run of them, with every dimension. The standard ones have laspy's names."""
    with path.open("rb") as file:
        header = las.read_header(path, file)
        _check_count(path, file, header)
        start, stop, _ = (rows or slice(None)).indices(min(header.point_count, 2**62))
        count = max(stop - start, 0)
        check_limit("points", count, path)
        source: Any = contextlib.nullcontext(file.readinto)
        if header.block["format"] & las.COMPRESSED_BIT and count:
            source = decompressing(path, file, header, start, stop)
        else:
            file.seek(int(header.block["points_at"]) + start * int(header.block["point_size"]))
        with source as fill, np.errstate(over="ignore", invalid="ignore"):
            xyz, colors, fields = _read_points(header, count, fill)
    notes = decode(b"\n".join(header.data_of(las.NOTES))).splitlines()
    if MISSING_NOTE in notes:
        xyz[fields["withheld"] != 0] = np.nan
    if RANK_NOTE in notes and "scan_angle" in fields:
        fields["scan_angle_rank"] = (fields["scan_angle"] * SCAN_ANGLE_STEP).round().clip(-128, 127).astype(np.int8)
    metadata: Metadata = {"las_header": header, "source": str(path)}
    if colors is not None:
        top = 255 if 0 < colors.max(initial=0) <= 255 else 65535  # Against the standard, 8-bit colours are common.
        metadata["color_top"] = top
        colors /= top
    if header.block["encoding"] & las.EXTERNAL_WAVEFORMS_BIT and "wavepacket_index" in fields:
        metadata["unread"] = ["the waveforms in the .wdp file beside it"]
    system = header.coordinate_system()
    if system is None and "[" in header.wkt():
        metadata["doubts"] = ["Its coordinate system is not valid well-known text, so it is taken to be in metres."]
    return apply_notes(crs.in_system(PointCloud(xyz, colors, fields, metadata=metadata), system), notes)


def _check_count(path: Path, file: BinaryIO, header: las.LasHeader) -> None:
    block, size, count = header.block, path.stat().st_size, header.point_count
    scales, offsets, start, record = (
        block["scales"],
        block["offsets"],
        int(block["points_at"]),
        int(block["point_size"]),
    )
    if not (np.isfinite([*scales, *offsets]).all() and scales.all()):
        raise damaged(path, "header", f"the scales {scales} and offsets {offsets} are not usable")
    if not block["format"] & las.COMPRESSED_BIT:
        later = [int(block["waveforms_at"]), int(block["extended"] and block["extended_at"])]
        held = (min([size, *(at for at in later if at >= start)]) - start) // record
        file.seek(min(start + count * record, size))
        if held < count or (held > count and any(file.read(record))):
            fix = CUT_SHORT if held < count else "Repair its header, or export it again."
            raise InputError(
                f"{path} promises {count} points of {record} bytes, but its {size} bytes hold {held}. {fix}"
            )


def _read_points(header: las.LasHeader, count: int, fill: Any) -> tuple[np.ndarray, np.ndarray | None, Columns]:
    """Read in chunks, so that the packed records are never all in memory beside the columns."""
    scales, offsets = header.block["scales"], header.block["offsets"]
    buffer = np.zeros(min(count, CHUNK), las.point_type(header.point_format.id, header.dimensions))
    examples = _fields_of(buffer[:0], header)
    fields = {name: np.empty((count, *each.shape[1:]), each.dtype) for name, each in examples.items()}
    xyz = np.empty((count, 3))
    colors = np.empty((count, 3), np.float32) if "red" in (buffer.dtype["standard"].names or ()) else None
    for rows in blocks(count, CHUNK):
        points = buffer[: rows.stop - rows.start]
        fill(points.view(np.uint8))
        for axis, name in enumerate("XYZ"):
            xyz[rows, axis] = points["standard"][name] * scales[axis] + offsets[axis]
        if colors is not None:
            colors[rows] = stack([points["standard"][name] for name in RGB], np.float32)
        for name, values in _fields_of(points, header).items():
            fields[name][rows] = values
    return xyz, colors, fields


def _fields_of(points: np.ndarray, header: las.LasHeader) -> Columns:
    import laspy

    standard = laspy.PackedPointRecord(points["standard"], las.standard_format(header.point_format.id))
    names = [name for name in standard.point_format.dimension_names if name not in (*"XYZ", *RGB)]
    extra = {name: each.scaled(points[str(index)]) for index, (name, each) in enumerate(header.dimensions.items())}
    return {name: np.asarray(standard[name]) for name in names} | extra
