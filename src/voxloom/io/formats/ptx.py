"""Leica's PTX: grids of scanned points, each grid with its pose."""

import contextlib
import itertools
import re
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from voxloom.errors import InputError
from voxloom.geometry.cloud import PointCloud
from voxloom.geometry.metadata import ScanHeader
from voxloom.geometry.poses import pose_of, viewpoint_of
from voxloom.io.columns import blocks, to_colors
from voxloom.io.limits import check_limit
from voxloom.io.scans import join_scans
from voxloom.io.text.numbers import CUT_SHORT, damaged, open_text, parse_rows, to_count

_LINES_AT_ONCE = 200_000
_SHORTEST_LINE = 6
_WIDTHS = (3, 4, 6, 7, 10)
_NO_RETURN = re.compile(r"\s*([-0.]+\s+){3}\S+\s*")
"""A cell without a return, from a scanner that leaves out its colour."""

Lines = Iterator[tuple[int, str]]


class _Header(NamedTuple):
    points: int
    matrix: np.ndarray
    """(4, 4) for row vectors, so the translation is its last row."""
    scanner: np.ndarray
    """(4, 4) the scanner's pose in the project."""

    def as_scan_header(self) -> ScanHeader:
        return {"viewpoint": viewpoint_of(self.scanner), "about": {}}


def read_ptx(path: Path) -> PointCloud:
    """All the scans of a file, each moved by its pose. A cell without a return, written as 0 0 0, becomes NaN."""
    scans: list[PointCloud] = []
    headers: list[ScanHeader] = []
    for header, lines in _grids(path):
        check_limit("points", sum(map(len, scans)) + header.points, path)
        scans.append(_to_scan(_read_grid(path, lines, header.points), header.matrix))
        headers.append(header.as_scan_header())
    return join_scans(scans, headers)


def read_ptx_headers(path: Path) -> list[ScanHeader]:
    """Those of a file's scans, without their points."""
    return [header.as_scan_header() for header, _ in _grids(path)]


def ptx_scans(path: Path, first: int = 0) -> Iterator[PointCloud]:
    """A file's scans from one on, each in its scanner's frame."""
    for header, lines in itertools.islice(_grids(path), first, None):
        check_limit("points", header.points, path)
        yield _to_scan(_read_grid(path, lines, header.points), header.matrix @ np.linalg.inv(header.scanner).T)


def _grids(path: Path) -> Iterator[tuple[_Header, Lines]]:
    """Each scan's header and the lines of its points, which need not be read."""
    with open_text(path) as file:
        lines = ((number, line) for number, line in enumerate(file, 1) if not line.isspace())
        while first_lines := list(itertools.islice(lines, 10)):
            header = _read_header(path, first_lines)
            yield header, (grid := itertools.islice(lines, header.points))
            deque(grid, maxlen=0)


def _read_header(path: Path, lines: list[tuple[int, str]]) -> _Header:
    from scipy.spatial.transform import Rotation

    if len(lines) < 10:
        raise damaged(path, f"line {lines[-1][0]}", "the file ends within the header of a scan", CUT_SHORT)
    columns, rows = (to_count(path, number, line.strip()) for number, line in lines[:2])
    if columns * rows * _SHORTEST_LINE > path.stat().st_size:
        raise damaged(path, f"line {lines[0][0]}", f"{columns} x {rows} points cannot fit", CUT_SHORT)
    matrix = np.concatenate([parse_rows(path, [line], number, 4) for number, line in lines[6:]])
    if not np.isfinite(matrix).all() or not np.allclose(matrix[:, 3], [0, 0, 0, 1]):
        raise damaged(path, f"line {lines[6][0]}", "the pose's last column is not 0, 0, 0, 1")

    # Where the points have been moved into the project already, only the scanner's position and axes tell its pose.
    stated = matrix[[3, 0, 1, 2], :3]
    if np.array_equal(matrix, np.eye(4)):
        with contextlib.suppress(InputError):
            given = np.concatenate([parse_rows(path, [line], number, 3) for number, line in lines[2:6]])
            stated = given if np.isfinite(given).all() else stated
    position, axes = stated[0], stated[1:].T
    turns = np.allclose(axes @ axes.T, np.eye(3), atol=0.01) and np.linalg.det(axes) > 0
    rotation = Rotation.from_matrix(axes).as_matrix() if turns else np.eye(3)
    return _Header(columns * rows, matrix, pose_of(rotation, position))


def _read_grid(path: Path, lines: Lines, count: int) -> np.ndarray:
    parts = [np.empty((0, 3))]
    for rows in blocks(count, _LINES_AT_ONCE):
        block = list(itertools.islice(lines, rows.stop - rows.start))
        if (held := rows.start + len(block)) < rows.stop:
            raise InputError(f"{path} promises {count} points in a scan, but holds {held}. {CUT_SHORT}")
        width = next((len(line.split()) for _, line in block if not _NO_RETURN.fullmatch(line)), 4)
        if width not in _WIDTHS:
            raise damaged(path, f"line {block[0][0]}", f"points have {width} values, not 4, or 7 with colours")
        filled = ["0 " * width if width > 4 and _NO_RETURN.fullmatch(line) else line for _, line in block]
        parts.append(parse_rows(path, filled, block[0][0], width))
    width = max(part.shape[1] for part in parts)
    return np.concatenate([np.pad(part, ((0, 0), (0, width - part.shape[1]))) for part in parts])


def _to_scan(rows: np.ndarray, matrix: np.ndarray) -> PointCloud:
    xyz = np.einsum("ni,ij->nj", rows[:, :3], matrix[:3, :3]) + matrix[3, :3]
    xyz[~rows[:, :3].any(axis=1)] = np.nan
    width = rows.shape[1]
    fields = {"intensity": rows[:, 3].astype(np.float32)} if width in (4, 7, 10) else {}
    if width == 10:
        normals = np.einsum("ni,ij->jn", rows[:, 7:], matrix[:3, :3]).astype(np.float32)
        fields |= dict(zip(("nx", "ny", "nz"), normals, strict=True))
    channels = rows[:, 3:6] if width == 6 else rows[:, 4:7]
    return PointCloud(xyz, to_colors(list(channels.T)) if width >= 6 else None, fields)
