"""Writing a mesh as binary glTF 2.0."""

import json
import struct
from pathlib import Path
from typing import Any

import numpy as np

from voxloom.errors import InputError
from voxloom.geometry.mesh import Mesh
from voxloom.io import columns as table
from voxloom.io.formats.glb import COMPONENT_TYPES, OWN, POINTS, TRIANGLES, WIDTHS
from voxloom.io.header_metadata import write_notes

_COMPONENT_CODES = {np.dtype(kind): code for code, kind in COMPONENT_TYPES.items()}
_SHAPES = {width: name for name, width in WIDTHS.items()}
_VERTEX_DATA, _INDEX_DATA = 34962, 34963


def write_glb(path: Path, mesh: Mesh) -> None:
    """glTF stores float32, so a mesh far from the origin is stored near it, and moved back by its node."""
    document: dict[str, Any] = {"asset": {"version": "2.0", "generator": "voxloom"}, "scene": 0, "scenes": [{}]}
    data: list[bytes] = []
    if notes := write_notes(mesh.vertices(), {}):
        document["asset"]["extras"] = {"voxloom": notes}
    if len(mesh.xyz):
        if not np.isfinite(mesh.xyz).all():
            raise InputError(f"{mesh.name} has vertices that are not finite, which GLB cannot hold. Write a .ply file.")
        shift = _shift(mesh.xyz)
        arrays = {"POSITION": (mesh.xyz - shift).astype("<f4"), **_attributes(mesh)}
        attributes = {name: _add(document, data, values, _VERTEX_DATA) for name, values in arrays.items()}
        document["accessors"][0] |= {
            "min": arrays["POSITION"].min(0).tolist(),
            "max": arrays["POSITION"].max(0).tolist(),
        }
        primitive = {"attributes": attributes, "mode": TRIANGLES if len(mesh.faces) else POINTS}
        if len(mesh.faces):
            primitive["indices"] = _add(document, data, mesh.faces.astype("<u4").reshape(-1, 1), _INDEX_DATA)
        document |= {"scenes": [{"nodes": [0]}], "nodes": [{"mesh": 0, "translation": shift.tolist()}]}
        document |= {"meshes": [{"primitives": [primitive]}], "buffers": [{"byteLength": sum(map(len, data))}]}
    text = json.dumps(document, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 4)
    chunks = [struct.pack("<I4s", len(text), b"JSON"), text]
    chunks += [struct.pack("<I4s", sum(map(len, data)), b"BIN"), *data] if data else []
    with path.open("wb") as file:
        file.writelines([struct.pack("<4sII", b"glTF", 2, 12 + sum(map(len, chunks))), *chunks])


def _shift(xyz: np.ndarray) -> np.ndarray:
    middle = (xyz.min(axis=0) + xyz.max(axis=0)) / 2
    is_far = not table.holds(np.float32, xyz) and np.abs(middle).max() > np.ptp(xyz, axis=0).max()
    return middle if is_far else np.zeros(3)


def _attributes(mesh: Mesh) -> dict[str, np.ndarray]:
    """(V, width) arrays. A field of up to four columns goes out as float32, unless that would change whole numbers."""
    arrays, fields = {}, dict(table.numeric_fields(mesh.vertices()))
    if mesh.colors is not None:
        top = mesh.metadata.get("color_top", 255)
        has_alpha = "alpha" in fields and fields["alpha"].dtype == np.uint8 and fields["alpha"].ndim == 1
        alpha = fields.pop("alpha") / 255 if has_alpha and (fields["alpha"] < 255).any() else np.ones(len(mesh.xyz))
        arrays["COLOR_0"] = table.quantise(np.column_stack([mesh.colors, alpha]), top)
    normals, texture = table.vectors(fields, table.NORMALS), table.vectors(fields, table.TEXTURE)
    if normals is not None and np.allclose(np.linalg.norm(normals, axis=1), 1, atol=1e-3):  # glTF allows no others.
        arrays["NORMAL"] = normals.astype("<f4")
        fields = {name: values for name, values in fields.items() if name not in table.NORMALS}
    if texture is not None and np.isfinite(texture).all():
        arrays["TEXCOORD_0"] = (texture * (1, -1) + (0, 1)).astype("<f4")
        fields = {name: values for name, values in fields.items() if name not in table.TEXTURE}
    for name, values in fields.items():
        if values[0].size <= 4 and (values.dtype.kind == "f" or table.holds(np.float32, values)):
            with np.errstate(over="ignore"):
                arrays[OWN + name] = values.astype("<f4").reshape(len(values), -1)
    return arrays


def _add(document: dict[str, Any], data: list[bytes], values: np.ndarray, target: int) -> int:
    """Store an (N, width) array, and return the number of its accessor."""
    view = {"buffer": 0, "byteOffset": sum(map(len, data)), "byteLength": values.nbytes, "target": target}
    accessor = {"bufferView": len(data), "componentType": _COMPONENT_CODES[values.dtype], "count": len(values)}
    accessor |= {"normalized": True} if values.itemsize < 4 else {}
    document.setdefault("bufferViews", []).append(view)
    document.setdefault("accessors", []).append({**accessor, "type": _SHAPES[values.shape[1]]})
    data.append(values.tobytes())
    return len(data) - 1
