"""Geomview's OFF meshes, with the variants that add normals and colours to each vertex."""

import re
from pathlib import Path

import numpy as np

from voxloom.errors import InputError
from voxloom.geometry.mesh import Mesh, with_faces
from voxloom.io import columns as table
from voxloom.io.formats.polygons import triangulate
from voxloom.io.limits import check_limit
from voxloom.io.text.numbers import CUT_SHORT, damaged, numbered_words, parse_rows, read_text, to_count

Lines = list[tuple[int, list[str]]]


def read_off(path: Path) -> Mesh:
    """An OFF, COFF or NOFF file. The counts may touch the keyword, as they do in ModelNet."""
    text = re.sub(r"#.*", "", read_text(path))
    start = re.match(r"\s*((?:ST)?C?N?C?)OFF", text)
    variant = start[1] if start else ""
    lines = list(numbered_words(text[: start.start(1)] + text[start.end() :] if start else text, 1))
    if not lines or len(lines[0][1]) < 2:
        raise damaged(path, "header", "an OFF file starts with 'OFF' and the numbers of vertices and faces")
    (line, words), *lines = lines
    vertices, faces = (to_count(path, line, word) for word in words[:2])
    if len(lines) != vertices + faces:
        fix = CUT_SHORT if len(lines) < vertices + faces else "Correct the counts, or export it again."
        raise InputError(f"{path} promises {vertices} vertices and {faces} faces, but has {len(lines)} rows. {fix}")
    check_limit("points", max(vertices, faces), path)
    sizes, corners, colored = _polygons(path, lines[vertices:])
    columns = _vertex_columns(path, lines[:vertices], variant)
    cloud = table.to_cloud(path, columns, {"unread": ["face colours"] if colored else []})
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


def write_off(path: Path, mesh: Mesh) -> list[str]:
    """Write vertices, their colours and faces. Returns what it could not hold."""
    plain = mesh.colors is None
    rows = mesh.xyz if plain else np.column_stack([mesh.xyz, table.quantise(mesh.colors)])
    with path.open("w", newline="\n") as file:
        file.write(f"{'OFF' if plain else 'COFF'}\n{len(mesh.xyz)} {len(mesh.faces)} 0\n")
        file.writelines(table.format_rows("%r %r %r\n" if plain else "%r %r %r %d %d %d 255\n", rows))
        file.writelines(table.format_rows("3 %d %d %d\n", mesh.faces))
    return [f"the field '{name}'" for name in mesh.fields]
