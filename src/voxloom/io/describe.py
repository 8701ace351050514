"""What a cloud or a mesh holds, and what about it looks wrong."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from voxloom.geometry.cloud import PointCloud
from voxloom.geometry.mesh import Mesh, distinct_rows
from voxloom.io.columns import blocks, holds
from voxloom.io.crs import unit_name
from voxloom.io.fields import ASPRS, find_label_field, is_asprs

_ENDS: dict[str, Any] = {"min": np.min, "max": np.max}
_MOST_CLASSES = 256
_SAMPLE = 200_000
_FAR = 100
"""How many times the size of the bulk of a cloud away a point is a stray."""


def describe_geometry(geometry: PointCloud | Mesh) -> dict[str, Any]:
    """Counts, bounds in the file's own coordinates, fields, classes, units and warnings."""
    cloud = geometry.vertices() if isinstance(geometry, Mesh) else geometry
    valid = cloud.valid
    xyz = cloud.xyz if valid.all() else cloud.xyz[valid]
    facts: dict[str, Any] = {"kind": "cloud", "points": len(cloud), "valid_points": len(xyz)}
    warnings = list(_cloud_warnings(cloud, xyz))
    if isinstance(geometry, Mesh):
        closed = geometry.is_watertight()
        facts |= {"kind": "mesh", "vertices": len(cloud), "triangles": len(geometry.faces), "watertight": closed}
        warnings += _mesh_warnings(geometry, closed)
    else:
        facts |= {"triangles": 0} if cloud.name.lower().endswith(".ply") else {}
        warnings += _repeats(xyz)
    facts |= {name: [float(end(axis)) for axis in xyz.T] if len(xyz) else None for name, end in _ENDS.items()}
    facts |= {"colors": cloud.colors is not None, "fields": list(cloud.fields), **_units(cloud), **_classes(cloud)}
    return facts | {"not_read": cloud.metadata.get("unread", []), "warnings": warnings}


def _units(cloud: PointCloud) -> dict[str, Any]:
    _, across, up = cloud.unit_lengths.tolist()
    name = "degree" if cloud.metadata.get("geographic") else unit_name(across)
    if name != unit_name(up):
        name += f", with heights in {unit_name(up)}"
    elif across == 1 and not cloud.metadata.get("crs") and not cloud.name.lower().endswith((".e57", ".glb", ".ptx")):
        name += " (assumed)"
    system = {"crs": cloud.metadata["crs"]} if cloud.metadata.get("crs") else {}
    return {"unit": name, "metres_per_unit": cloud.metres_per_unit, **system}


def _classes(cloud: PointCloud) -> dict[str, Any]:
    facts: dict[str, Any] = {}
    if field := find_label_field(cloud):
        names = {number: name for number, (name, _) in ASPRS.items()} if is_asprs(cloud, field) else {}
        counts = _counts(cloud.fields[field])
        facts |= {"label_field": field, "class_counts": counts}
        facts |= {"class_names": {key: names[int(key)] for key in counts if int(key) in names}} if names else {}
    if "prediction" in cloud.fields and cloud.fields["prediction"].dtype.kind in "iu":
        legend = {str(index): name for index, (name, _) in cloud.metadata.get("legend", {}).items()}
        facts["predicted"] = {legend.get(key, key): n for key, n in _counts(cloud.fields["prediction"]).items()}
    return facts


def _counts(values: np.ndarray) -> dict[str, int]:
    """The points with each value; nothing where there are too many values for them to be classes."""
    values = values[~np.isnan(values)].astype(np.int64) if values.dtype.kind == "f" else values
    found, counts = np.unique(values, return_counts=True)
    return dict(zip(found.astype(str).tolist(), counts.tolist(), strict=True)) if len(found) <= _MOST_CLASSES else {}


def _cloud_warnings(cloud: PointCloud, xyz: np.ndarray) -> Iterator[str]:
    yield from cloud.metadata.get("doubts", ())
    if not len(cloud):
        yield "The file has no points."
    finite = sum(int(np.isfinite(cloud.xyz[rows]).all(axis=1).sum()) for rows in blocks(len(cloud)))
    if finite < len(cloud):
        yield f"{len(cloud) - finite:,} rows are NaN or infinite, and take no part in any computation."
    if zeros := finite - int(cloud.located.sum()):
        yield f"{zeros:,} rows are (0, 0, 0), which is taken to mean no return."
    for name, values in cloud.fields.items():
        if values.dtype.kind == "f" and not np.isfinite(values[cloud.valid]).all():
            yield f"The field '{name}' is NaN or infinite at some valid points."
    if "withheld" in cloud.fields and (withheld := np.count_nonzero(cloud.fields["withheld"][cloud.located])):
        yield f"{withheld:,} points are flagged as withheld, and take no part."
    if cloud.colors is not None and len(cloud) > 1 and not cloud.colors.any():
        yield "Every colour is black."
    if len(xyz) > 1:
        yield from _position_warnings(cloud, xyz)


def _position_warnings(cloud: PointCloud, xyz: np.ndarray) -> Iterator[str]:
    sample = xyz[:: len(xyz) // _SAMPLE + 1].clip(-1e100, 1e100)
    low, high = np.quantile(sample, [0.02, 0.98], axis=0, method="nearest")
    size, reach = (high - low).max(), np.abs([low, high]).max()
    outside = (((xyz[rows] < low - _FAR * size) | (xyz[rows] > high + _FAR * size)) for rows in blocks(len(xyz)))
    if size and (strays := sum(int(each.any(axis=1).sum()) for each in outside)):
        yield f"{strays:,} points lie far from all the rest."
    if 1e5 < reach < 1e30 and holds(np.float32, sample) and (step := np.spacing(np.float32(reach))) > size / 1e4:
        yield f"The coordinates seem to have been stored as float32, which this far out rounds them to {step:g}."
    if cloud.metadata.get("geographic"):
        yield "x and y are degrees. Only segmentation allows for that: project the file for any other use."
    elif 0 < (high - low)[:2].max() < (high - low)[2] / 100 and 1 < np.abs(low[:2]).max() <= 180:
        yield "x and y span far less than z. If they are degrees, project the file to metres."
    elif size * cloud.metres_per_unit > 5000 and reach < 2 * size and "crs" not in cloud.metadata:
        yield f"It is {size:,.0f} units across. If those are millimetres or centimetres, scale it to metres."


def _repeats(xyz: np.ndarray) -> list[str]:
    some = xyz[:_SAMPLE]
    share = 1 - len(distinct_rows(some)[0]) / max(len(some), 1)
    scope = "the points" if len(some) == len(xyz) else f"the first {_SAMPLE:,} points"
    return [f"{share:.0%} of {scope} repeat another's position."] if len(some) and share > 0.05 else []


def _mesh_warnings(mesh: Mesh, closed: bool) -> Iterator[str]:
    xyz, faces = mesh.xyz, mesh.faces
    if not len(faces):
        yield "The file has no faces."
        return
    if not closed:
        yield "The mesh is open, or has edges that join more than two triangles."
    with np.errstate(invalid="ignore", over="ignore"):
        a, b, c = (xyz[faces[:, corner]] - xyz[faces[0, 0]] for corner in range(3))
        normals = np.cross(b - a, c - a)
        if closed and (normals * a).sum() < 0:
            yield "The triangles face inwards."
    if flat := np.count_nonzero(~normals.any(axis=1)):
        yield f"{flat:,} triangles have no area."
    if unused := len(xyz) - len(np.unique(faces)):
        yield f"{unused:,} vertices belong to no triangle."
