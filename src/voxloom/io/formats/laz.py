"""LAZ compression, through lazrs."""

import contextlib
import io
import os
import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

import lazrs
import numpy as np

from voxloom.errors import InputError
from voxloom.io.columns import blocks
from voxloom.io.formats.las_header import LASZIP, LasHeader
from voxloom.io.text.numbers import CUT_SHORT, damaged

_WITHOUT_CHUNKS, _IN_CHUNKS = 1, 2
_LARGEST_PARALLEL_CHUNK = 1_000_000
_BEST_RATIO = 1000
"""Points in a compressed byte."""
_WAVEFORM_BYTES = {9: slice(30, 59), 10: slice(38, 67)}
"""By point format, where a point with a scanner channel refers to its waveform."""
_FLAGS_BYTE, _CHANNEL_BITS = 15, 0b110000
_USUAL_CHUNK, _SMALLEST_MEAN_CHUNK, _FEW_CHUNKS = 50_000, 20, 1000
_FIRST_PROCESS = os.getpid()
"""The codec's threads do not survive a fork, so a data loader's worker would wait for them for ever."""

Transfer = Callable[[np.ndarray], None]
"""Moves the bytes of whole points between a file and a uint8 array."""


@contextlib.contextmanager
def decompressing(path: Path, file: BinaryIO, header: LasHeader, start: int, stop: int) -> Iterator[Transfer]:
    """A function that fills an array with the next points, from the point `start` to before `stop`."""
    record = next(iter(header.data_of(LASZIP)), b"")
    is_old = record[:1] == bytes([_WITHOUT_CHUNKS])
    try:
        if lazrs.LazVlr(record).item_size() != header.block["point_size"]:
            raise damaged(path, "header", "the compressed points and the point format differ in size")
        if is_old:
            decompressor = lazrs.LasZipDecompressor(*_as_one_chunk(path, file, header, record))
        else:
            parallel = _has_small_chunks(path, file, header, record) and os.getpid() == _FIRST_PROCESS
            file.seek(int(header.block["points_at"]))
            kind = lazrs.ParLasZipDecompressor if parallel else lazrs.LasZipDecompressor
            if start and lazrs.LazVlr(record).uses_variable_size_chunks():
                stream, skipped = _chunks_of(file, record, start, stop)
                decompressor, start = kind(stream, record), 0
                for rows in blocks(skipped):
                    decompressor.decompress_many(bytearray((rows.stop - rows.start) * int(header.block["point_size"])))
            else:
                decompressor = kind(file, record)
        if start:
            decompressor.seek(start)
        yield decompressor.decompress_many
    except (InputError, KeyboardInterrupt, SystemExit, MemoryError, GeneratorExit):
        raise
    except BaseException as error:  # A panic in the decoder is not an Exception.
        cause = " ".join(f"{type(error).__name__}: {error}".split())[:200]
        if is_old:
            raise InputError(
                f"{path} was compressed without chunks, as by LASzip 1, and cannot be decoded ({cause}). "
                "Compress it again with a current laszip or PDAL."
            ) from None
        raise InputError(f"{path} is a damaged LAZ file ({cause}). Copy or export it again.") from None


def _as_one_chunk(path: Path, file: BinaryIO, header: LasHeader, record: bytes) -> tuple[BinaryIO, bytes]:
    """The points of LASzip 1 and their record, as later versions would hold them, which is all that lazrs reads."""
    file.seek(int(header.block["points_at"]))
    points = file.read()
    if header.point_count > min(_BEST_RATIO * len(points), 2**32 - 2):
        raise damaged(path, "header", f"{header.point_count} points cannot fit in {len(points)} bytes", CUT_SHORT)
    record = struct.pack("<H", _IN_CHUNKS) + record[2:12] + struct.pack("<I", header.point_count) + record[16:]
    return _as_stream(points, [(header.point_count, len(points))], record), record


def _chunks_of(file: BinaryIO, record: bytes, start: int, stop: int) -> tuple[BinaryIO, int]:
    """The chunks that hold a run of points, and how many of theirs come before it. The file is at its first point.

    lazrs seeks to the wrong point among chunks of unequal sizes, such as COPC's.
    """
    chunks_at = file.tell() + 8
    chunks = lazrs.read_chunk_table(file, lazrs.LazVlr(record))
    counts, offsets = np.cumsum([(0, 0), *chunks], axis=0).T
    first, end = int(np.searchsorted(counts, start, "right")) - 1, int(np.searchsorted(counts, stop))
    file.seek(chunks_at + int(offsets[first]))
    data = file.read(int(offsets[end] - offsets[first]))
    return _as_stream(data, chunks[first:end], record), start - int(counts[first])


def _as_stream(data: bytes, chunks: list[tuple[int, int]], record: bytes) -> BinaryIO:
    """Compressed points with their table, which gives the points and the bytes of each chunk."""
    stream = io.BytesIO()
    stream.writelines([struct.pack("<q", 8 + len(data)), data])
    lazrs.write_chunk_table(stream, chunks, lazrs.LazVlr(record))
    stream.seek(0)
    return stream


def _has_small_chunks(path: Path, file: BinaryIO, header: LasHeader, record: bytes) -> bool:
    """Check the table of chunks, and say whether whole ones can be decoded side by side.

    The decoder allocates what the table asks for, and ends the process if it cannot.
    """
    size, count, start = path.stat().st_size, header.point_count, int(header.block["points_at"])
    file.seek(start)
    at = int.from_bytes(file.read(8), "little", signed=True)
    if at == -1:  # A streaming writer puts the table's place last.
        file.seek(size - 8)
        at = int.from_bytes(file.read(8), "little", signed=True)
    if not start < at <= size - 8:
        raise damaged(path, f"byte {size}", f"the file ends before its table of chunks, at byte {at}", CUT_SHORT)
    file.seek(at + 4)
    if int.from_bytes(file.read(4), "little") > size:
        raise damaged(path, f"byte {at}", "the table lists more chunks than the file has bytes")
    file.seek(start)
    chunks = lazrs.read_chunk_table(file, lazrs.LazVlr(record))
    largest, room = max((points for points, _ in chunks), default=0), sum(points for points, _ in chunks)
    if not room - 2 * largest < count <= room or sum(length for _, length in chunks) > size:
        raise damaged(path, "header", f"{count} points are promised, which does not fit its {len(chunks)} chunks")
    return len(chunks) > 1 and largest <= _LARGEST_PARALLEL_CHUNK


def check_chunks(path: Path, file: BinaryIO, header: LasHeader) -> None:
    """Refuse a file whose table of chunks is cut off or does not fit its header."""
    with decompressing(path, file, header, 0, 0):
        pass


def compression_record(point_format: int, extra_bytes: int) -> bytes:
    chunks_vary = point_format in _WAVEFORM_BYTES
    return bytes(lazrs.LazVlr.new_for_compression(point_format, extra_bytes, chunks_vary).record_data())


@contextlib.contextmanager
def compressing(file: BinaryIO, record: bytes, point_format: int, name: str) -> Iterator[Transfer]:
    """A function that writes the next points of the cloud that messages call `name`."""
    kind = lazrs.ParLasZipCompressor if os.getpid() == _FIRST_PROCESS else lazrs.LasZipCompressor
    try:
        compressor = kind(file, lazrs.LazVlr(record))
        if point_format in _WAVEFORM_BYTES:
            size = lazrs.LazVlr(record).item_size()
            yield lambda data: compressor.compress_chunks(_by_channel(data.reshape(-1, size), point_format, name))
        else:
            yield compressor.compress_many
        compressor.done()
    except lazrs.LazrsError as error:  # It hides a failed write inside an error of its own.
        raise OSError(f"the disk refused the compressed points ({error})") from None


def _by_channel(points: np.ndarray, point_format: int, name: str) -> list[np.ndarray]:
    """The bytes of chunks, from (N, size) bytes. lazrs garbles waveform fields if the channel changes within one."""
    starts = np.arange(_USUAL_CHUNK, len(points), _USUAL_CHUNK)
    if points[:, _WAVEFORM_BYTES[point_format]].any():
        changes = np.flatnonzero(np.diff(points[:, _FLAGS_BYTE] & _CHANNEL_BITS)) + 1
        if len(changes) > max(_FEW_CHUNKS, len(points) // _SMALLEST_MEAN_CHUNK):
            raise InputError(
                f"{name} has waveforms, and its scanner channel changes every few points, "
                "which the LAZ compressor would garble. Write a .las file."
            )
        starts = np.union1d(starts, changes)
    return [chunk.ravel() for chunk in np.split(points, starts)]
