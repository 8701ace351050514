"""Geomview's OFF meshes, with the variants that add normals and colours to each vertex."""

import re
from pathlib import Path

import numpy as np

from voxloom.errors import InputError
from voxloom.geometry.mesh import Mesh, with_faces
from voxloom.io import columns as table
from voxloom.io.formats.polygons import triangulate
from voxloom.io.limits import check_limit
from voxloom.io.text.numbers import CUT_SHORT, damaged, parse_rows, to_count, words_of_file

Lines = list[tuple[int, list[str]]]


def read_off(path: Path) -> Mesh:
    """An OFF, COFF or NOFF file. The counts may touch the keyword, as they do in ModelNet."""
    rows = words_of_file(path, "#")
    line, words = next(rows, (1, [""]))
    start = re.match(r"((?:ST)?C?N?C?)OFF", words[0])
    variant = start[1] if start else ""
    if start:
        words = " ".join(words)[start.end() :].split()
        line, words = (line, words) if words else next(rows, (line, []))
    if len(words) < 2:
        raise damaged(path, "header", "an OFF file starts with 'OFF' and the numbers of vertices and faces")
    vertices, faces = (to_count(path, line, word) for word in words[:2])
    if vertices + faces <= path.stat().st_size:
        check_limit("points", max(vertices, faces), path)
    lines = list(rows)
    if len(lines) != vertices + faces:
        fix = CUT_SHORT if len(lines) < vertices + faces else "Correct the counts, or export it again."
        raise InputError(f"{path} promises {vertices} vertices and {faces} faces, but has {len(lines)} rows. {fix}")
    sizes, corners, colored = _polygons(path, lines[vertices:])
    columns = _vertex_columns(path, lines[:vertices], variant)
    unread = [*(["face colours"] if colored else []), *(["texture coordinates"] if "ST" in variant else [])]
    width = len(columns) + ("C" in variant) + 2 * ("ST" in variant)
    if any(len(words) > width for _, words in lines[:vertices]):
        unread.append("the values of each vertex that the file's keyword does not announce")
    if "C" in variant and "ST" not in variant:
        alphas = {words[width - 1] for _, words in lines[:vertices] if len(words) >= width}
        unread += ["the opacity of each vertex"] if len(alphas) > 1 else []
    cloud = table.to_cloud(path, columns, {"unread": unread})
    return with_faces(cloud, triangulate(path, cloud.xyz, sizes, corners))


def _vertex_columns(path: Path, lines: Lines, variant: str) -> table.Columns:
    names = [*"xyz", *(table.NORMALS if "N" in variant else ()), *(table.RGB if "C" in variant else ())]
    cut = {line: " ".join(words[: len(names)]) for line, words in lines}
    rows = parse_rows(path, [cut.get(line, "") for line in range(1, max(cut, default=0) + 1)], 1, len(names))
    columns = dict(zip(names, rows.T, strict=True))
    if "C" in variant and all(word.isdecimal() for _, words in lines for word in words[len(names) - 3 : len(names)]):
        columns |= {name: columns[name].clip(0, 2**16).astype(np.int64) for name in table.RGB}
    return columns


def _polygons(path: Path, lines: Lines) -> tuple[np.ndarray, np.ndarray, bool]:
    sizes, corners, colored = [], [], False
    for line, words in lines:
        size = to_count(path, line, words[0])
        if len(words) <= size:
            raise damaged(path, f"line {line}", f"a face of {size} corners lists {len(words) - 1}", CUT_SHORT)
        sizes.append(size)
        corners += [to_count(path, line, word) for word in words[1 : size + 1]]
        colored |= len(words) > size + 1
    return np.array(sizes), np.array(corners, np.float64), colored


def write_off(path: Path, mesh: Mesh) -> None:
    """Write vertices, their normals and colours, and faces."""
    columns, variant, vertex = [mesh.xyz], "OFF", "%r %r %r"
    if (normals := table.vectors(mesh.fields, table.NORMALS)) is not None:
        columns, variant, vertex = [*columns, normals], f"N{variant}", f"{vertex} %r %r %r"
    if mesh.colors is not None:
        columns, variant, vertex = [*columns, table.quantise(mesh.colors)], f"C{variant}", f"{vertex} %d %d %d 255"
    with path.open("w", newline="\n") as file:
        file.write(f"{variant}\n{len(mesh.xyz)} {len(mesh.faces)} 0\n")
        file.writelines(table.format_rows(f"{vertex}\n", np.column_stack(columns)))
        file.writelines(table.format_rows("3 %d %d %d\n", mesh.faces))
