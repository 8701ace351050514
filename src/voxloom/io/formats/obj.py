"""Wavefront OBJ meshes. Vertices keep their order: they are not split where textures or normals differ."""

from pathlib import Path

import numpy as np

from voxloom.errors import InputError
from voxloom.geometry.mesh import Mesh, with_faces
from voxloom.io import columns as table
from voxloom.io.formats.polygons import triangulate
from voxloom.io.limits import check_limit
from voxloom.io.text.numbers import damaged, excerpt, open_text, to_number

_SIGNATURE = "# Written by voxloom\n"
_UNREAD = {"vt": "texture coordinates", "vn": "normals", "mtllib": "materials", "l": "lines", "surf": "curved surfaces"}


def read_obj(path: Path) -> Mesh:
    """All the objects of an OBJ file as one mesh, with vertex colours if every vertex has them."""
    vertices: list[list[float]] = []
    sizes: list[int] = []
    corners: list[int] = []
    others, carried = set(), ""
    with open_text(path) as file:
        ours = file.readline(len(_SIGNATURE)) == _SIGNATURE
        file.seek(0)
        for number, line in enumerate(file, 1):
            line, carried = carried + line.partition("#")[0], ""
            keyword, *words = line.split() or [""]
            if keyword in ("v", "f") and line.rstrip().endswith("\\"):
                carried = line.rstrip()[:-1] + " "
            elif keyword in ("v", "f") and len(words) < 3:
                raise damaged(path, f"line {number}", f"{excerpt(line)} has fewer than three values")
            elif keyword == "v":
                vertices.append([to_number(path, number, word) for word in words])
            elif keyword == "f":
                corners += _corners(path, number, words, len(vertices))
                sizes.append(len(words))
            else:
                others.add(keyword)
    if not vertices and any(not keyword.isascii() or not keyword.isprintable() for keyword in others):
        raise InputError(f"{path} has no vertices, and is not OBJ text. Check that its suffix names its real format.")
    check_limit("points", max(len(vertices), len(sizes)), path)
    names = (*"xyz", *table.RGB) if min(map(len, vertices), default=0) >= 6 else "xyz"
    rows = np.array([vertex[: len(names)] for vertex in vertices]).reshape(-1, len(names))
    unread = [words for keyword, words in _UNREAD.items() if keyword in others]
    up = {} if ours else {"up": (0.0, 1.0, 0.0)}  # Modelling programs put y up.
    cloud = table.to_cloud(path, dict(zip(names, rows.T, strict=True)), {"unread": unread, **up})
    return with_faces(cloud, triangulate(path, cloud.xyz, np.array(sizes), np.array(corners, np.float64)))


def _corners(path: Path, line: int, words: list[str], vertices: int) -> list[int]:
    """Indices count from 1, or backwards from the latest vertex."""
    try:
        indices = [int(word.partition("/")[0][:30]) for word in words]
    except ValueError:
        raise damaged(path, f"line {line}", f"{excerpt(' '.join(words))} is not a list of vertex numbers") from None
    return [index - 1 if index >= 0 else vertices + index for index in indices]


def write_obj(path: Path, mesh: Mesh) -> list[str]:
    """Write vertices, their colours and faces. Returns what it could not hold."""
    vertex = "v %r %r %r" + ("\n" if mesh.colors is None else " %.6f %.6f %.6f\n")
    rows = mesh.xyz if mesh.colors is None else np.column_stack([mesh.xyz, mesh.colors.clip(0, 1)])
    with path.open("w", newline="\n") as file:
        file.write(_SIGNATURE)
        file.writelines(table.format_rows(vertex, rows))
        file.writelines(table.format_rows("f %d %d %d\n", mesh.faces + 1))
    return [f"the field '{name}'" for name in mesh.fields]
