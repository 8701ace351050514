"""Reading LAS, LAZ and COPC through laspy, with their coordinate system and units."""

import contextlib
import logging
import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from voxloom.errors import InputError
from voxloom.geometry.cloud import PointCloud
from voxloom.io import crs
from voxloom.io.columns import RGB, blocks, stack
from voxloom.io.header_metadata import apply_notes
from voxloom.io.limits import check_limit
from voxloom.io.text.numbers import CUT_SHORT, damaged, decode

_log = logging.getLogger(__name__)

CHUNK = 1_000_000
NOTES_RECORD = ("voxloom", 1)
MISSING_NOTE = "voxloom 1 withheld_is_missing true"

_SHORTEST_HEADER, _RECORD_HEADER, _EXTENDED_RECORD_HEADER = 227, 54, 60
_WITHOUT_CHUNKS = 1
_FIRST_PROCESS = os.getpid()
_DOUBLES_RECORD = 34736


def checked_header(path: Path) -> Any:
    """laspy's header of a file whose size fits it."""
    with _opened(path) as reader:
        return reader.header


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import laspy

    _check_header(path)
    with _as_input_error(path), laspy.open(path) as reader:
        header = reader.header
        _check_count(path, header)
        reader.laz_backend = laz_backend(header.are_points_compressed and _has_small_chunks(path, header))
        yield reader


def read_las(path: Path, rows: slice | None = None) -> PointCloud:
    """Every point, or a run of them, with every dimension, under laspy's names."""
    with _opened(path) as reader:
        header = reader.header
        start, stop, _ = (rows or slice(None)).indices(header.point_count)
        check_limit("points", stop - start, path)
        if start:
            reader.seek(start)
        xyz, colors, fields = _read_points(path, reader, stop - start)
    records = [*header.vlrs, *(header.evlrs or ())]
    own = [each.record_data for each in records if (each.user_id, each.record_id) == NOTES_RECORD]
    notes = decode(b"\n".join(own)).splitlines()
    if MISSING_NOTE in notes:
        xyz[fields["withheld"] != 0] = np.nan
    metadata: dict[str, Any] = {"las_header": header, "source": str(path)}
    if colors is not None:
        top = 255 if 0 < colors.max(initial=0) <= 255 else 65535  # Against the standard, 8-bit colours are common.
        metadata["color_top"] = top
        colors /= top
    unit = _add_units(path, records, xyz, metadata)
    return apply_notes(PointCloud(xyz, colors, fields, unit, metadata), notes)


@contextlib.contextmanager
def _as_input_error(path: Path) -> Iterator[None]:
    try:
        yield
    except (InputError, KeyboardInterrupt, SystemExit, MemoryError):
        raise
    except BaseException as error:  # A panic in the LAZ decoder is not an Exception.
        cause = " ".join(f"{type(error).__name__}: {error}".split())[:200]
        raise InputError(f"{path} is a damaged LAS or LAZ file ({cause}). Copy or export it again.") from None


def _check_header(path: Path) -> None:
    """laspy trusts the numbers and sizes of the variable-length records, so hold them against the file first."""
    size = path.stat().st_size
    with path.open("rb") as file:
        start = file.read(247)
        if start[:4] != b"LASF":
            raise damaged(path, "byte 0", "a LAS file starts with 'LASF'", "Check that its suffix is the right one.")
        offset, records = struct.unpack_from("<II", start.ljust(247), 96)
        if size < max(_SHORTEST_HEADER, offset) or records * _RECORD_HEADER > offset:
            raise damaged(path, "header", f"it does not fit in the file's {size} bytes", CUT_SHORT)
        at, extended = struct.unpack_from("<QI", start.ljust(247), 235) if start[25] >= 4 else (0, 0)
        for _ in range(extended):
            file.seek(min(at + 20, size))
            at += _EXTENDED_RECORD_HEADER + int.from_bytes(file.read(8), "little")
            if at > size:
                raise damaged(path, f"byte {size}", "the records after the points run past the end", CUT_SHORT)


def _check_count(path: Path, header: Any) -> None:
    size, count, record = path.stat().st_size, header.point_count, header.point_format.size
    if not (np.isfinite([*header.scales, *header.offsets]).all() and header.scales.all()):
        raise damaged(path, "header", f"the scales {header.scales} and offsets {header.offsets} are not usable")
    if not header.are_points_compressed:
        later = [header.start_of_waveform_data_packet_record, header.number_of_evlrs and header.start_of_first_evlr]
        end = min([size, *(at for at in later if at >= header.offset_to_point_data)])
        held = (end - header.offset_to_point_data) // record
        with path.open("rb") as file:
            file.seek(min(header.offset_to_point_data + count * record, size))
            if held < count or (held > count and any(file.read(record))):
                fix = CUT_SHORT if held < count else "Repair its header, or export it again."
                raise InputError(
                    f"{path} promises {count} points of {record} bytes, but its {size} bytes hold {held}. {fix}"
                )


def laz_backend(parallel: bool) -> Any:
    """The LAZ codec. Its threads do not survive a fork, so a data loader's worker would wait for them for ever."""
    import laspy

    return laspy.LazBackend.LazrsParallel if parallel and os.getpid() == _FIRST_PROCESS else laspy.LazBackend.Lazrs


def _has_small_chunks(path: Path, header: Any) -> bool:
    """Check a LAZ file's table of chunks, and say whether whole ones can be decoded side by side.

    The decoder allocates what the table asks for, and ends the process if it cannot.
    """
    import lazrs

    size, count = path.stat().st_size, header.point_count
    if not count:
        return False
    record = header.vlrs.get("LasZipVlr")[0].record_data
    if lazrs.LazVlr(record).item_size() != header.point_format.size:
        raise damaged(path, "header", "the compressed points and the point format differ in size")
    if record[0] == _WITHOUT_CHUNKS:
        return False
    with path.open("rb") as file:
        file.seek(header.offset_to_point_data)
        at = int.from_bytes(file.read(8), "little", signed=True)
        if at == -1:  # A streaming writer puts the table's place last.
            file.seek(size - 8)
            at = int.from_bytes(file.read(8), "little", signed=True)
        if not header.offset_to_point_data < at <= size - 8:
            raise damaged(path, f"byte {size}", f"the file ends before its table of chunks, at byte {at}", CUT_SHORT)
        file.seek(at + 4)
        if int.from_bytes(file.read(4), "little") > size:
            raise damaged(path, f"byte {at}", "the table lists more chunks than the file has bytes")
        file.seek(header.offset_to_point_data)
        chunks = lazrs.read_chunk_table(file, lazrs.LazVlr(record))
    largest, room = max((points for points, _ in chunks), default=0), sum(points for points, _ in chunks)
    if not room - 2 * largest < count <= room or sum(length for _, length in chunks) > size:
        raise damaged(path, "header", f"{count} points are promised, which does not fit its {len(chunks)} chunks")
    return len(chunks) > 1 and largest <= CHUNK


def _read_points(path: Path, reader: Any, count: int) -> tuple[np.ndarray, np.ndarray | None, dict[str, np.ndarray]]:
    """Read in chunks, so that the packed records are never all in memory beside the columns."""
    import laspy

    header = reader.header
    empty = laspy.ScaleAwarePointRecord.zeros(1, header=header)
    names = [name for name in header.point_format.dimension_names if name not in (*"XYZ", *RGB)]
    examples = {name: np.asarray(empty[name]) for name in names}
    fields = {name: np.empty((count, *each.shape[1:]), each.dtype) for name, each in examples.items()}
    xyz = np.empty((count, 3))
    colors = np.empty((count, 3), np.float32) if "red" in header.point_format.dimension_names else None
    for rows in blocks(count, CHUNK):
        points = reader.read_points(rows.stop - rows.start)
        if len(points) != rows.stop - rows.start:
            raise InputError(f"{path} promises {count} points, but holds {rows.start + len(points)}. {CUT_SHORT}")
        for axis, name in enumerate("XYZ"):
            xyz[rows, axis] = points.array[name] * header.scales[axis] + header.offsets[axis]
        if colors is not None:
            colors[rows] = stack([points.array[name] for name in RGB], np.float32)
        for name, values in fields.items():
            values[rows] = np.asarray(points[name])
    return xyz, colors, fields


def _add_units(path: Path, records: list[Any], xyz: np.ndarray, metadata: dict[str, Any]) -> float:
    """Put the coordinate system into `metadata`, and return the metres in a horizontal unit."""
    system = _find_crs(records)
    if system is None:
        return 1.0
    latitude = float(np.nan_to_num(xyz[:1, 1]).sum())
    if system.geographic and not abs(latitude) < 90:  # These cannot be degrees, whatever the file says.
        system = crs.Crs(system.name)
    lengths = system.unit_lengths(latitude)
    metadata |= {"crs": system.name, "geographic": system.geographic}
    metadata |= {"unit_lengths": lengths} if len(set(lengths)) > 1 else {}
    if system.geographic and len(xyz):
        _log.warning("%s is in degrees. Only segmentation allows for that: project it for any other use.", path)
    return system.horizontal


def _find_crs(records: list[Any]) -> crs.Crs | None:
    kinds = {type(each).__name__: each for each in reversed(records)}
    from_text = crs.from_wkt(kinds["WktCoordinateSystemVlr"].string) if "WktCoordinateSystemVlr" in kinds else None
    doubles = [each.value for each in getattr(kinds.get("GeoDoubleParamsVlr"), "doubles", ())]
    keys = {}
    for key in getattr(kinds.get("GeoKeyDirectoryVlr"), "geo_keys", ()):
        if key.tiff_tag_location == 0:
            keys[key.id] = key.value_offset
        elif key.tiff_tag_location == _DOUBLES_RECORD and key.value_offset < len(doubles):
            keys[key.id] = doubles[key.value_offset]
    from_keys = crs.from_geo_keys(keys)
    if from_text and from_keys and from_text.vertical is None:
        return crs.Crs(from_text.name, from_text.horizontal, from_keys.vertical, from_text.geographic)
    return from_text or from_keys
