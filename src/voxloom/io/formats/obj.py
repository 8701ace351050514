"""Wavefront OBJ meshes. Vertices keep their order: they are not split where textures or normals differ."""

import contextlib
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from voxloom.errors import InputError
from voxloom.geometry.mesh import Mesh, with_faces
from voxloom.io import columns as table
from voxloom.io.formats.ply import PlyElements
from voxloom.io.formats.ply_elements import Table
from voxloom.io.formats.polygons import triangulate
from voxloom.io.header_metadata import apply_notes, write_notes
from voxloom.io.limits import check_limit, limit
from voxloom.io.text.numbers import damaged, excerpt, open_text, to_number

_SIGNATURE = "# Written by voxloom\n"
_NOTE = "# voxloom "
_LISTS = ("v", "vt", "vn")
"""In the order in which a face's corner refers to them."""
_ATTRIBUTES = {"vt": (table.TEXTURE, "texture coordinates"), "vn": (table.NORMALS, "normals")}
_PARTS = {"o": "object", "g": "group"}
_UNREAD = {"mtllib": "materials", "l": "lines", "surf": "curved surfaces", "curv": "curves"}


@dataclass
class _Statements:
    """A file's lines by keyword, as their words and line numbers."""

    words: dict[str, list[list[str]]] = field(default_factory=lambda: {key: [] for key in (*_LISTS, "f")})
    lines: dict[str, list[int]] = field(default_factory=lambda: {key: [] for key in (*_LISTS, "f")})
    others: set[str] = field(default_factory=set)
    parts: dict[str, dict[int, str]] = field(default_factory=lambda: {key: {} for key in _PARTS})
    """The name of each object and group, by its first polygon."""
    notes: list[str] = field(default_factory=list)
    is_ours: bool = False


def read_obj(path: Path) -> Mesh:
    """All the objects of a file as one mesh, with the colours, normals and texture coordinates of its vertices."""
    found = _read_statements(path)
    vertices = found.words["v"]
    if not vertices and any(not keyword.isascii() or not keyword.isprintable() for keyword in found.others):
        raise InputError(f"{path} has no vertices, and is not OBJ text. Check that its suffix names its real format.")
    names = (*"xyz", *table.RGB) if min(map(len, vertices), default=0) >= 6 else "xyz"
    columns = dict(zip(names, _numbers(path, found, "v", len(names)).T, strict=True))
    sizes = np.array([len(words) for words in found.words["f"]], np.int64)
    corners = _corners(path, found, sizes)
    faces = triangulate(path, table.stack([columns[axis] for axis in "xyz"], np.float64), sizes, corners[:, 0])
    unread = [words for keyword, words in _UNREAD.items() if keyword in found.others]
    if max(map(len, vertices), default=0) > max(len(names), 4):
        unread.append("the values after each colour" if "red" in columns else "the values after each position")
    for keyword, (names, words) in _ATTRIBUTES.items():
        values = _by_vertex(path, found, keyword, corners) if found.words[keyword] else None
        if values is not None:
            columns |= dict(zip(names, values.T, strict=True))
        elif found.words[keyword]:
            unread.append(words)
    up = {} if found.is_ours else {"up": (0.0, 1.0, 0.0)}  # Modelling programs put y up.
    cloud = apply_notes(table.to_cloud(path, columns, {"unread": unread, **up}), found.notes)
    properties, part_names = _parts_of_triangles(found, sizes)
    if properties:
        cloud.metadata["ply_elements"] = PlyElements({"face": properties}, len(cloud), faces, part_names)
    return with_faces(cloud, faces)


def _parts_of_triangles(found: _Statements, sizes: np.ndarray) -> tuple[Table, dict[str, list[str]]]:
    """(F,) the number of each triangle's object and of its group, and the names of those, if any has one."""
    properties: Table = {}
    names = {}
    for keyword, key in _PARTS.items():
        runs = {first: name for first, name in ({0: ""} | found.parts[keyword]).items() if first < len(sizes)}
        if any(runs.values()):
            numbers = {name: number for number, name in enumerate(dict.fromkeys(runs.values()))}
            of_polygons = np.repeat([numbers[name] for name in runs.values()], np.diff([*runs, len(sizes)]))
            properties[key], names[key] = np.repeat(of_polygons, sizes - 2).astype(np.int32), list(numbers)
    return properties, names


def _read_statements(path: Path) -> _Statements:
    found, carried, most = _Statements(), "", limit("points")
    with open_text(path) as file:
        for number, line in enumerate(file, 1):
            if "#" in line:
                found.is_ours |= number == 1 and line == _SIGNATURE
                found.notes += [line[2:].strip()] if line.startswith(_NOTE) else []
                line = line.partition("#")[0]
            keyword, *words = (carried + line).split() or [""]
            rows, carried = found.words.get(keyword), ""
            if rows is None:
                found.others.add(keyword)
                if keyword in _PARTS:
                    found.parts[keyword][len(found.words["f"])] = " ".join(words)
            elif words and words[-1].endswith("\\"):
                carried = " ".join([keyword, *words])[:-1] + " "
            elif len(words) < 3 and keyword in ("v", "f"):
                raise damaged(path, f"line {number}", f"{excerpt(line)} has fewer than three values")
            else:
                rows.append(words)
                found.lines[keyword].append(number)
                if len(rows) > most and keyword in ("v", "f"):
                    check_limit("points", len(rows), f"{path}, by line {number},")
    return found


def _numbers(path: Path, found: _Statements, keyword: str, width: int) -> np.ndarray:
    """(N, width) from the lines of a keyword. Values that are left out are zero."""
    rows = [words if len(words) == width else [*words, "0", "0", "0"][:width] for words in found.words[keyword]]
    try:
        return np.array(rows, np.float64).reshape(-1, width)
    except ValueError:
        numbered = zip(found.lines[keyword], rows, strict=True)
        return np.array([[to_number(path, line, word) for word in words] for line, words in numbered])


def _corners(path: Path, found: _Statements, sizes: np.ndarray) -> np.ndarray:
    """(C, 3) each corner's vertex, texture coordinate and normal, counted from 0; negative where it has none."""
    words = [word for face in found.words["f"] for word in face]
    width = words[0].count("/") + 1 if words else 1
    indices, parsed = np.zeros((len(words), 3), np.int64), np.empty(0)
    if width <= 3 and all(word.count("/") == width - 1 for word in words):
        with contextlib.suppress(ValueError):
            parsed = np.fromstring(" ".join(words).replace("//", "/0/").replace("/", " "), np.int64, sep=" ")
    if words and len(parsed) == width * len(words):
        indices[:, :width] = parsed.reshape(-1, width)
    elif words:
        indices[:] = list(_corners_one_by_one(path, found))
    for column, keyword in zip(indices.T, _LISTS, strict=True):
        backwards = np.flatnonzero(column < 0)  # These count from the latest line of their kind.
        column[backwards] += np.searchsorted(found.lines[keyword], np.repeat(found.lines["f"], sizes)[backwards]) + 1
    return indices - 1


def _corners_one_by_one(path: Path, found: _Statements) -> Iterator[list[int]]:
    for line, words in zip(found.lines["f"], found.words["f"], strict=True):
        try:
            yield from ([int(part[:18] or 0) for part in f"{word}//".split("/")[:3]] for word in words)
        except ValueError:
            raise damaged(path, f"line {line}", f"{excerpt(' '.join(words))} is not a list of vertex numbers") from None


def _by_vertex(path: Path, found: _Statements, keyword: str, corners: np.ndarray) -> np.ndarray | None:
    """(V, 2 or 3) texture coordinates or normals, or None unless all the corners at each vertex agree on one."""
    width, count = len(_ATTRIBUTES[keyword][0]), len(found.words["v"])
    chosen = corners[:, _LISTS.index(keyword)]
    try:
        values = _numbers(path, found, keyword, width)
    except InputError:  # The surface is whole without them.
        return None
    if (chosen < 0).all():
        return values if len(values) == count else None
    if chosen.min() < 0 or chosen.max() >= len(values):
        return None
    by_vertex = values.copy() if len(values) == count else np.zeros((count, width))
    by_vertex[corners[:, 0]] = values[chosen]
    return by_vertex if np.array_equal(by_vertex[corners[:, 0]], values[chosen], equal_nan=True) else None


def write_obj(path: Path, mesh: Mesh) -> None:
    """Write vertices with their colours, texture coordinates and normals, and faces in their objects and groups."""
    vertex = "v %r %r %r" + ("\n" if mesh.colors is None else " %.6f %.6f %.6f\n")
    rows = mesh.xyz if mesh.colors is None else np.column_stack([mesh.xyz, mesh.colors.clip(0, 1)])
    corner = "%d"
    with path.open("w", encoding="utf-8", errors="replace", newline="\n") as file:
        file.writelines([_SIGNATURE, *(f"# {note}\n" for note in write_notes(mesh.vertices(), {}))])
        file.writelines(table.format_rows(vertex, rows))
        for keyword, (names, _) in _ATTRIBUTES.items():
            values = table.vectors(mesh.fields, names)
            corner += "/" if values is None else "/%d"
            file.writelines(() if values is None else table.format_rows(f"{keyword}{' %r' * len(names)}\n", values))
        corner = corner.rstrip("/")
        indices = np.repeat(mesh.faces + 1, corner.count("%"), axis=1)
        headings = _headings(mesh)
        for start, end in itertools.pairwise(sorted({0, *headings, len(indices)})):
            file.write(headings.get(start, ""))
            file.writelines(table.format_rows(f"f {corner} {corner} {corner}\n", indices[start:end]))


def _headings(mesh: Mesh) -> dict[int, str]:
    """The lines that start an object or a group, by the face that follows them."""
    elements = mesh.metadata.get("ply_elements")
    headings: dict[int, str] = {}
    for keyword, key in _PARTS.items():
        if elements and key in elements.names and elements.fit(mesh):
            numbers = np.asarray(elements.tables["face"][key], np.int64)
            for start in np.flatnonzero(np.diff(numbers, prepend=-1)).tolist():
                name = elements.names[key][numbers[start]]
                if name or start:
                    headings[start] = headings.get(start, "") + f"{keyword} {name}".rstrip() + "\n"
    return headings
