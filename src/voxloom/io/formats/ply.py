"""PLY clouds and meshes."""

from pathlib import Path

import numpy as np

from voxloom.errors import InputError
from voxloom.geometry.cloud import PointCloud
from voxloom.geometry.mesh import Mesh, with_faces
from voxloom.io import columns as table
from voxloom.io.formats.ply_elements import TYPES, Ragged, Table, read_elements
from voxloom.io.formats.polygons import triangulate
from voxloom.io.header_metadata import apply_notes, write_notes

_TYPE_NAMES = {code: name for name, code in TYPES.items()}
_NORMALS = {"normal_x": "nx", "normal_y": "ny", "normal_z": "nz"}
_CORNERS = ("vertex_indices", "vertex_index", "vertex_ids", "vertices")


def read_ply(path: Path) -> PointCloud | Mesh:
    """The vertices of a PLY file with all their properties: a mesh if there are faces, and otherwise a cloud."""
    tables, comments = read_elements(path)
    if "vertex" not in tables:
        raise InputError(f"{path} has no 'vertex' element; it has {', '.join(tables) or 'none'}. Export it again.")
    columns, unread = _vertex_columns(tables.pop("vertex"))
    faces = tables.get("face", {})
    corners = next((faces.pop(name) for name in _CORNERS if isinstance(faces.get(name), Ragged)), None)
    strips = tables.get("tristrips", {}).pop("vertex_indices", None)
    unread += [f"'{name}' of each {element}" for element, rest in tables.items() for name in _filled(rest)]
    cloud = apply_notes(table.to_cloud(path, columns, {"unread": unread}), comments)
    if isinstance(strips, Ragged) and len(strips.items):
        corners = _unroll(strips)
    if not isinstance(corners, Ragged) or not len(corners.sizes):
        return cloud
    return with_faces(cloud, triangulate(path, cloud.xyz, *corners))


def _filled(properties: Table) -> list[str]:
    return [name for name, each in properties.items() if len(each.items if isinstance(each, Ragged) else each)]


def _vertex_columns(vertices: Table) -> tuple[table.Columns, list[str]]:
    columns, unread = {}, []
    for name, values in vertices.items():
        if not isinstance(values, Ragged):
            columns[name] = values
        elif len(values.items) and (values.sizes == values.sizes[0]).all():
            columns[name] = values.items.reshape(len(values.sizes), -1)
        elif len(values.items):
            unread.append(f"the list '{name}' of each vertex")
    return columns, unread


def _unroll(strips: Ragged) -> Ragged:
    """The triangles of strips, in which -1 starts a new strip and every second triangle is turned over."""
    items = np.insert(strips.items.astype(np.int64), strips.sizes.cumsum(), -1)
    at = np.arange(len(items))
    odd = ((at - np.maximum.accumulate(np.where(items < 0, at, -1))) % 2 == 0)[:-2]
    triangles = np.stack([items[:-2], items[1:-1], items[2:]], axis=1)
    triangles[odd] = triangles[odd][:, [1, 0, 2]]
    triangles = triangles[(triangles >= 0).all(axis=1) & (triangles != np.roll(triangles, 1, axis=1)).all(axis=1)]
    return Ragged(np.full(len(triangles), 3), triangles.reshape(-1))


def write_ply(path: Path, geometry: PointCloud | Mesh) -> list[str]:
    """Binary PLY, with coordinates in float32 where that loses nothing. Returns what it could not hold."""
    cloud = geometry.vertices() if isinstance(geometry, Mesh) else geometry
    axes, precision = table.coordinate_columns(cloud)
    layout, types = table.Layout(axes), dict.fromkeys(axes, precision)
    if cloud.colors is not None:
        layout.columns |= dict(zip(table.RGB, table.quantise(cloud.colors).T, strict=True))
    for name, values in layout.numeric_fields(cloud):
        if values.dtype.str[1:] not in _TYPE_NAMES:
            kind = next((kind for kind in ("i4", "u4", "f8") if table.holds(kind, values)), None)
            layout.lost += [] if kind else [f"the last digits of '{name}'"]
            values = values.astype(kind or "f8")
        layout.add(name, _NORMALS.get(name) or table.header_word(name), values, split=True)
    header = ["ply", "format binary_little_endian 1.0"]
    header += [f"comment {note}" for note in write_notes(cloud, layout.renamed)]
    header += [f"element vertex {len(cloud)}"]
    header += [f"property {_TYPE_NAMES[types.get(n, v.dtype.str[1:])]} {n}" for n, v in layout.columns.items()]
    if isinstance(geometry, Mesh):
        header += [f"element face {len(geometry.faces)}", "property list uchar int vertex_indices"]
    with path.open("wb") as file:
        file.write("\n".join([*header, "end_header\n"]).encode())
        table.write_records(file, layout.columns, types)
        if isinstance(geometry, Mesh):
            faces = np.empty(len(geometry.faces), [("size", "u1"), ("corners", "<i4", 3)])
            faces["size"], faces["corners"] = 3, geometry.faces
            file.write(faces.tobytes())
    return layout.lost
