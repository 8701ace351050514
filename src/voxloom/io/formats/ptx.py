"""Leica's PTX: grids of scanned points, each grid with its pose."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path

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


def read_ptx(path: Path) -> PointCloud:
    """All the scans of a file, each moved by its pose. A cell without a return, written as 0 0 0, becomes NaN."""
    scans: list[PointCloud] = []
    headers: list[ScanHeader] = []
    count = 0
    with open_text(path) as file:
        lines = ((number, line) for number, line in enumerate(file, 1) if not line.isspace())
        while header := list(itertools.islice(lines, 10)):
            if len(header) < 10:
                raise damaged(path, f"line {header[-1][0]}", "the file ends within the header of a scan", CUT_SHORT)
            columns, rows = (to_count(path, number, line.strip()) for number, line in header[:2])
            if columns * rows * _SHORTEST_LINE > path.stat().st_size:
                raise damaged(path, f"line {header[0][0]}", f"{columns} x {rows} points cannot fit", CUT_SHORT)
            count += columns * rows
            check_limit("points", count, path)
            matrix = np.concatenate([parse_rows(path, [line], number, 4) for number, line in header[6:]])
            if not np.isfinite(matrix).all() or not np.allclose(matrix[:, 3], [0, 0, 0, 1]):
                raise damaged(path, f"line {header[6][0]}", "the pose's last column is not 0, 0, 0, 1")
            scans.append(_to_scan(_read_grid(path, lines, columns * rows), matrix))
            turns = np.allclose(matrix[:3, :3] @ matrix[:3, :3].T, np.eye(3), atol=0.01) and np.linalg.det(matrix) > 0
            headers.append(
                {"viewpoint": viewpoint_of(matrix.T if turns else pose_of(np.eye(3), matrix[3, :3])), "about": {}}
            )
    return join_scans(scans, headers)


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
    """PTX multiplies row vectors, so the translation is the matrix's last row."""
    xyz = np.einsum("ni,ij->nj", rows[:, :3], matrix[:3, :3]) + matrix[3, :3]
    xyz[~rows[:, :3].any(axis=1)] = np.nan
    width = rows.shape[1]
    fields = {"intensity": rows[:, 3].astype(np.float32)} if width in (4, 7, 10) else {}
    if width == 10:
        normals = np.einsum("ni,ij->jn", rows[:, 7:], matrix[:3, :3]).astype(np.float32)
        fields |= dict(zip(("nx", "ny", "nz"), normals, strict=True))
    channels = rows[:, 3:6] if width == 6 else rows[:, 4:7]
    return PointCloud(xyz, to_colors(list(channels.T)) if width >= 6 else None, fields)
