"""PLY clouds and meshes."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from voxloom.errors import InputError
from voxloom.geometry.cloud import PointCloud
from voxloom.geometry.mesh import Mesh, with_faces
from voxloom.io import columns as table
from voxloom.io.formats.ply_elements import Ragged, Table, read_elements, write_elements
from voxloom.io.formats.polygons import triangle_corners, triangulate
from voxloom.io.header_metadata import (
    apply_notes,
    face_name_notes,
    fine_colors_note,
    own_comments,
    read_face_names,
    write_notes,
)
from voxloom.io.limits import check_limit

_NORMALS = {"normal_x": "nx", "normal_y": "ny", "normal_z": "nz"}
_CORNERS = ("vertex_indices", "vertex_index", "vertex_ids", "vertices")
_FINE_COLORS = ("red_16", "green_16", "blue_16")


@dataclass(frozen=True)
class PlyElements:
    """What a PLY file holds besides the columns of its vertices and the corners of its faces; or an OBJ's groups."""

    tables: dict[str, Table]
    """By element. That of `face` has a row for each triangle."""
    vertices: int
    faces: np.ndarray
    """(F, 3) those triangles. With the count of vertices, they tell whether the tables still fit a mesh."""
    names: dict[str, list[str]] = field(default_factory=dict)
    """For the properties of faces that are numbers for names, such as `group`, those names."""

    def fit(self, mesh: Mesh) -> bool:
        """Whether the table of faces is that of a mesh's triangles."""
        return self.vertices == len(mesh.xyz) and np.array_equal(self.faces, mesh.faces)


def read_ply(path: Path) -> PointCloud | Mesh:
    """The vertices of a PLY file with all their properties: a mesh if there are faces, and otherwise a cloud."""
    tables, comments = read_elements(path)
    if "vertex" not in tables:
        raise InputError(f"{path} has no 'vertex' element; it has {', '.join(tables) or 'none'}. Export it again.")
    columns = _take_columns(tables["vertex"])
    cloud = apply_notes(table.to_cloud(path, columns), comments)
    if cloud.colors is not None and "red" in columns and columns["red"].dtype != np.uint8:
        cloud.metadata["color_type"] = columns["red"].dtype.str[1:]
    faces = _take_faces(path, cloud, tables)
    filled = {name: each for name, each in tables.items() if any(map(_is_filled, each.values()))}
    if filled:  # They are copied, since a view would keep the whole file in memory.
        copies = {element: {name: _copy(each) for name, each in rest.items()} for element, rest in filled.items()}
        cloud.metadata["ply_elements"] = PlyElements(copies, len(cloud), faces, _face_names(copies, comments))
    return with_faces(cloud, faces) if len(faces) else cloud


def _face_names(tables: dict[str, Table], comments: list[str]) -> dict[str, list[str]]:
    """The names in the notes, for each property of the faces all of whose numbers still have one."""
    found = {}
    for key, names in read_face_names(comments).items():
        values = tables.get("face", {}).get(key)
        if isinstance(values, np.ndarray) and values.dtype.kind in "iu" and np.isin(values, range(len(names))).all():
            found[key] = names
    return found


def _is_filled(values: np.ndarray | Ragged) -> bool:
    return len(values.items if isinstance(values, Ragged) else values) > 0


def _copy(values: np.ndarray | Ragged) -> np.ndarray | Ragged:
    return Ragged(values.sizes, values.items.copy()) if isinstance(values, Ragged) else values.copy()


def _take_columns(vertices: Table) -> table.Columns:
    """Remove and return all the properties but lists of unequal lengths."""
    columns = {}
    for name, values in tuple(vertices.items()):
        if not isinstance(values, Ragged):
            columns[name] = values
        elif len(values.items) and (values.sizes == values.sizes[0]).all():
            columns[name] = values.items.reshape(len(values.sizes), -1)
    for name in columns:
        del vertices[name]
    return columns


def _take_faces(path: Path, cloud: PointCloud, tables: dict[str, Table]) -> np.ndarray:
    """Remove the corners of the faces, and return (F, 3) triangles, each of which gets its face's other properties."""
    properties = tables.get("face", {})
    corners = next((properties.pop(name) for name in _CORNERS if isinstance(properties.get(name), Ragged)), None)
    strips = tables.get("tristrips", {}).pop("vertex_indices", None)
    if isinstance(strips, Ragged) and len(strips.items):
        dropped = [name for name in ("face", "tristrips") if any(map(_is_filled, tables.pop(name, {}).values()))]
        cloud.metadata["unread"] = [f"the other properties of each {name}" for name in dropped]
        strips = _unroll(strips)
        if isinstance(corners, Ragged):
            strips = Ragged(np.r_[corners.sizes, strips.sizes], np.r_[corners.items, strips.items])
        return triangulate(path, cloud.xyz, *strips)
    if not isinstance(corners, Ragged):
        return np.empty((0, 3), np.int64)
    if not properties or (corners.sizes == 3).all():
        return triangulate(path, cloud.xyz, *corners)
    places = triangle_corners(path, cloud.xyz, *corners)
    tables["face"] = {name: _by_triangle(values, corners.sizes, places) for name, values in properties.items()}
    return corners.items[places].astype(np.int64)


def _by_triangle(values: np.ndarray | Ragged, sizes: np.ndarray, places: np.ndarray) -> np.ndarray | Ragged:
    """A property of polygons for their triangles. A list with items for each corner, such as `texcoord`, is cut up."""
    polygon = np.repeat(np.arange(len(sizes)), sizes)[places[:, 0]]
    if not isinstance(values, Ragged):
        return values[polygon]
    width = len(values.items) // max(int(sizes.sum()), 1)
    if width and (values.sizes == width * sizes).all():
        return Ragged(np.full(len(places), 3 * width), values.items.reshape(-1, width)[places].ravel())
    counts, starts = values.sizes[polygon], (values.sizes.cumsum() - values.sizes)[polygon]
    check_limit("points", int(counts.sum()), "A list of each face, once it is repeated for the face's triangles,")
    return Ragged(counts, values.items[np.repeat(starts - counts.cumsum() + counts, counts) + np.arange(counts.sum())])


def _unroll(strips: Ragged) -> Ragged:
    """The triangles of strips, in which -1 starts a new strip and every second triangle is turned over."""
    items = np.insert(strips.items.astype(np.int64), strips.sizes.cumsum(), -1)
    at = np.arange(len(items))
    odd = ((at - np.maximum.accumulate(np.where(items < 0, at, -1))) % 2 == 0)[:-2]
    triangles = np.stack([items[:-2], items[1:-1], items[2:]], axis=1)
    triangles[odd] = triangles[odd][:, [1, 0, 2]]
    triangles = triangles[(triangles >= 0).all(axis=1) & (triangles != np.roll(triangles, 1, axis=1)).all(axis=1)]
    return Ragged(np.full(len(triangles), 3), triangles.reshape(-1))


def write_ply(path: Path, geometry: PointCloud | Mesh) -> None:
    """Binary PLY, with coordinates in float32 where that loses nothing."""
    cloud = geometry.vertices() if isinstance(geometry, Mesh) else geometry
    axes, precision = table.coordinate_columns(cloud)
    layout = table.Layout(axes | _color_columns(cloud))
    notes = [fine_colors_note(_FINE_COLORS)] if _FINE_COLORS[0] in layout.columns else []
    for name, values in table.numeric_fields(cloud):
        layout.add(name, _NORMALS.get(name) or table.header_word(name), values, split=True)
    tables: dict[str, Table] = {"vertex": dict(layout.columns)}
    faces = geometry.faces if isinstance(geometry, Mesh) else np.empty((0, 3))
    if isinstance(geometry, Mesh):
        tables["face"] = {"vertex_indices": Ragged(np.full(len(faces), 3, "u1"), faces.astype("<i4").ravel())}
    others = cloud.metadata.get("ply_elements")
    if others and others.vertices == len(cloud):
        for element, properties in others.tables.items():
            if element != "face" or np.array_equal(others.faces, faces):
                tables[element] = tables.get(element, {}) | properties
        if isinstance(geometry, Mesh) and others.fit(geometry):
            notes += face_name_notes(others.names)
    notes += write_notes(cloud, layout.renamed, held=["comments"])
    write_elements(path, tables, [*own_comments(cloud), *notes], dict.fromkeys("xyz", precision))


def _color_columns(cloud: PointCloud) -> table.Columns:
    """In the type of a PLY source. Otherwise in the bytes that viewers expect, and in 16 bits too if they need them."""
    if cloud.colors is None:
        return {}
    top, kind = cloud.metadata.get("color_top", 255), np.dtype(cloud.metadata.get("color_type", "u1"))
    if kind.kind == "f" and top == 255:
        return dict(zip(table.RGB, cloud.colors.T, strict=True))
    if kind.itemsize > 1:
        return dict(zip(table.RGB, table.quantise(cloud.colors, top).astype("u2").T, strict=True))
    coarse = table.quantise(cloud.colors)
    columns = dict(zip(table.RGB, coarse.T, strict=True))
    if top > 255 and not np.array_equal(fine := table.quantise(cloud.colors, top), coarse * np.uint16(257)):
        columns |= dict(zip(_FINE_COLORS, fine.T, strict=True))
    return columns
