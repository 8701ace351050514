"""STL meshes, which list each triangle's corners and have no vertices of their own."""

import re
from pathlib import Path

import numpy as np

from voxloom.errors import InputError
from voxloom.geometry.mesh import Mesh, distinct_rows
from voxloom.io.columns import format_rows
from voxloom.io.limits import check_limit, limit
from voxloom.io.text.numbers import CUT_SHORT, damaged, decode, to_number, words_of_file

_RECORD = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attribute", "<u2")])
_HEADER = 84
_FACET = "facet normal %.7g %.7g %.7g\nouter loop\n" + "vertex %r %r %r\n" * 3 + "endloop\nendfacet\n"
_TOLERANCE = 1e-6
"""The share of a mesh's size that float32 may cost. Far from the origin it costs more, and text is written."""


def read_stl(path: Path) -> Mesh:
    """Corners at exactly the same position become one vertex, in the order in which they first occur."""
    size = path.stat().st_size
    with path.open("rb") as file:
        start = file.read(1000)
        count = int.from_bytes(start[_HEADER - 4 : _HEADER], "little")
        end = _HEADER + count * _RECORD.itemsize
        file.seek(min(end, size))
        # Many binary files start with "solid" too, so the size is asked first.
        is_binary = size >= end and not any(rest.strip(b"\0\r\n ") for rest in iter(lambda: file.read(2**20), b""))
    unread = []
    if is_binary:
        check_limit("points", count, path)
        records = np.fromfile(path, _RECORD, count, offset=_HEADER)
        unread = ["the colours of the faces"] if (records["attribute"] != records["attribute"][:1]).any() else []
        with np.errstate(invalid="ignore"):
            corners = records["corners"].reshape(-1, 3).astype(np.float64)
    elif re.match(r"\s*solid[^\0]*$", decode(start.rstrip(b"\0")), re.IGNORECASE):
        corners = _read_text(path)
    else:
        fix = CUT_SHORT if size < end else "Check that its suffix names its real format."
        raise InputError(f"{path} has {size} bytes, but a binary STL of its {count} triangles has {end}. {fix}")
    first, inverse = distinct_rows(corners)
    return Mesh(corners[first], inverse.reshape(-1, 3), metadata={"unread": unread})


def _read_text(path: Path) -> np.ndarray:
    corners: list[float] = []
    line, keyword, in_facet, most = 0, "", 0, limit("points")
    for line, (first, *words) in words_of_file(path):
        keyword = first.lower()
        if keyword == "vertex":
            if len(words) != 3:
                raise damaged(path, f"line {line}", f"a vertex has {len(words)} values")
            corners += [to_number(path, line, word) for word in words]
            in_facet += 1
        elif keyword == "endfacet":
            if in_facet != 3:
                raise damaged(path, f"line {line}", f"a facet has {in_facet} vertices")
            if len(corners) > 9 * most:
                check_limit("points", len(corners) // 9, f"{path}, by line {line},")
            in_facet = 0
    if in_facet or keyword not in ("endsolid", "end"):
        raise damaged(path, f"line {line}", "the file ends without 'endsolid'", CUT_SHORT)
    return np.array(corners).reshape(-1, 3)


def write_stl(path: Path, mesh: Mesh) -> None:
    """Write triangles."""
    xyz = mesh.xyz
    corners = xyz[mesh.faces]
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    normals /= np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-300)
    with path.open("wb") as file:
        if len(corners) and np.abs(xyz.astype(np.float32) - xyz).max() > _TOLERANCE * np.ptp(xyz, axis=0).max():
            facets = format_rows(_FACET, np.column_stack([normals, corners.reshape(-1, 9)]))
            file.write(b"solid mesh\n")
            file.writelines(block.encode() for block in facets)
            file.write(b"endsolid mesh\n")
        else:
            records = np.zeros(len(corners), _RECORD)
            records["normal"], records["corners"] = normals, corners
            file.write(b"Written by voxloom".ljust(_HEADER - 4) + len(records).to_bytes(4, "little"))
            file.write(records.tobytes())
