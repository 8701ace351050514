"""Binary glTF meshes, through trimesh."""

import io
import json
import struct
from pathlib import Path
from typing import Any

import numpy as np

from voxloom.errors import InputError
from voxloom.geometry.mesh import Mesh
from voxloom.io.columns import holds, quantise, to_colors
from voxloom.io.limits import check_limit
from voxloom.io.scans import concatenate
from voxloom.io.text.numbers import CUT_SHORT, damaged

_COMPRESSIONS = {"KHR_draco_mesh_compression", "EXT_meshopt_compression", "KHR_meshopt_compression"}
_OWN = "_"
"""glTF's prefix for the attributes of an application."""


def read_glb(path: Path) -> Mesh:
    """Every placed copy of every mesh, moved to where the scene puts it, as one mesh."""
    import trimesh

    content = path.read_bytes()
    try:
        document = _read_document(path, content)
        scene = trimesh.load(io.BytesIO(content), "glb", force="scene", process=False, skip_materials=True)
        placed = [scene.graph[node] for node in scene.graph.nodes_geometry]
        check_limit("points", sum(len(scene.geometry[name].vertices) for _, name in placed), path)
        parts = [_place(scene.geometry[name], world_from_part) for world_from_part, name in placed]
    except InputError:
        raise
    except Exception as error:  # trimesh lets through whatever a malformed document causes.
        raise InputError(
            f"{path} is not well-formed glTF ({type(error).__name__}: {error}). Export it again."
        ) from None
    unread = [key for key in ("materials", "textures", "animations") if document.get(key)]
    return _join(parts, {"unread": unread, "up": (0.0, 1.0, 0.0)})


def _read_document(path: Path, content: bytes) -> dict[str, Any]:
    """The JSON part, once its counts are known to fit the file."""
    if len(content) < 20 or content[:4] != b"glTF":
        raise damaged(path, "byte 0", "a GLB file starts with 'glTF'", "Check that its suffix names its real format.")
    size, text_size = struct.unpack_from("<II", content, 8)
    if size > len(content):
        raise InputError(f"{path} promises {size} bytes, but has {len(content)}. {CUT_SHORT}")
    document = json.loads(content[20 : 20 + text_size])
    if packed := _COMPRESSIONS & set(document.get("extensionsRequired", ())):
        raise InputError(f"{path} is compressed with {packed.pop()}. Export it without mesh compression.")
    for index, accessor in enumerate(document.get("accessors", ())):
        if accessor["count"] > len(content):
            raise damaged(path, f"accessor {index}", f"{accessor['count']} items cannot fit in {len(content)} bytes")
    return document


def _place(part: Any, world_from_part: np.ndarray) -> Mesh:
    xyz = np.einsum("ij,nj->ni", world_from_part[:3, :3], np.asarray(part.vertices)) + world_from_part[:3, 3]
    faces = np.asarray(getattr(part, "faces", ())).reshape(-1, 3)
    visual = getattr(part, "visual", None)
    painted = getattr(visual, "vertex_attributes", {}).get("color")
    if getattr(visual, "kind", None) == "vertex":
        painted = getattr(visual, "vertex_colors", None)
    colors = None if painted is None or len(painted) != len(xyz) else to_colors(list(np.asarray(painted).T[:3]))
    fields = {
        name.removeprefix(_OWN): values[:, 0] if values.shape[1:] == (1,) else values
        for name, values in getattr(part, "vertex_attributes", {}).items()
        if name.startswith(_OWN)
    }
    if faces.size and not 0 <= faces.min() <= faces.max() < len(xyz):
        raise ValueError("a face refers to a vertex that does not exist")
    return Mesh(xyz, faces[:, ::-1] if np.linalg.det(world_from_part[:3, :3]) < 0 else faces, colors, fields)


def _join(parts: list[Mesh], metadata: dict[str, Any]) -> Mesh:
    if not parts:
        return Mesh(np.empty((0, 3)), np.empty((0, 3)), metadata=metadata)
    starts = np.cumsum([0, *(len(part.xyz) for part in parts)])
    faces = np.concatenate([part.faces + start for part, start in zip(parts, starts, strict=False)])
    joined = concatenate([part.vertices() for part in parts], plain_color=1)
    return Mesh(joined.xyz, faces, joined.colors, joined.fields, metadata=metadata)


def write_glb(path: Path, mesh: Mesh) -> list[str]:
    """glTF stores float32, so a mesh far from the origin is stored near it, and moved back by its node."""
    import trimesh

    if not len(mesh.faces):
        document = b'{"asset":{"version":"2.0"},"scene":0,"scenes":[{"nodes":[]}]}'.ljust(64)
        path.write_bytes(struct.pack("<4sIII4s", b"glTF", 2, 20 + len(document), len(document), b"JSON") + document)
        return ["vertices without faces"] if len(mesh.xyz) else []
    xyz, world_from_part = mesh.xyz, np.eye(4)
    if not np.isfinite(xyz).all():
        raise InputError(f"{mesh.name} has vertices that are not finite, which GLB cannot hold. Write a .ply file.")
    middle = (xyz.min(axis=0) + xyz.max(axis=0)) / 2
    if not holds(np.float32, xyz) and np.abs(middle).max() > np.ptp(xyz, axis=0).max():
        world_from_part[:3, 3] = middle
    fields = {
        _OWN + name: values.astype(np.float32)
        for name, values in mesh.fields.items()
        if values.dtype.kind in "biuf" and values.shape[1:] in ((), (2,), (3,), (4,)) and holds(np.float32, values)
    }
    colors = None if mesh.colors is None else quantise(mesh.colors)
    part = trimesh.Trimesh(
        xyz - world_from_part[:3, 3], mesh.faces, vertex_colors=colors, vertex_attributes=fields, process=False
    )
    scene = trimesh.Scene()
    scene.add_geometry(part, geom_name="mesh", transform=world_from_part)
    path.write_bytes(scene.export(file_type="glb"))
    return [f"the field '{name}'" for name in mesh.fields if _OWN + name not in fields]
