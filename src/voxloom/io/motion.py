"""Moving a cloud rigidly, with everything in it that has a direction or a position."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from voxloom.geometry.cloud import PointCloud
from voxloom.geometry.poses import move, pose_of, viewpoint_of
from voxloom.io.columns import Columns, are_normals, plain_name, vectors

_DIRECTION = re.compile(
    r"n|nv|vn|nor|nrm|norms?|\w*normals?(vec|vector|dir|direction)?|tangents?|bitangent|principalcurvature"
    r"|(ray|beam|view|scan)?(d|dir|directions?)|v|vel|velocity|(scene)?flow|displacement|gradient|t|[xyz]axis"
)
"""Without its axis, the plain name of a vector that turns. `x_t` is LAS's direction of a waveform."""
_POSITION = re.compile(r"vp|viewp|viewpoint|origin|beamorigin|(sensor|scanner|camera|station)(pos|position|origin)?")
_ORIENTATION = re.compile(r"q|quat|quaternion|rot|rotation|orientation")
_SPLAT_ROTATION = tuple(f"rot_{index}" for index in range(4))


def moved(cloud: PointCloud, matrix: np.ndarray, rotation: np.ndarray) -> PointCloud:
    """A cloud in another frame. Rows without a position stay as they are.

    Args:
        cloud: Its normals and other directions, viewpoints, orientations and Gaussian splats go with it.
        matrix: (4, 4) from its coordinates to the new ones: a rigid motion, with any change of units.
        rotation: (3, 3) the rotation in that motion.
    """
    xyz, metadata = cloud.xyz.copy(), cloud.metadata.copy()
    xyz[cloud.located] = move(matrix, xyz[cloud.located])
    if "viewpoint" in metadata:
        metadata["viewpoint"] = _moved_viewpoint(metadata["viewpoint"], matrix, rotation)
    if "scans" in metadata:
        metadata["scans"] = [
            {"viewpoint": _moved_viewpoint(each["viewpoint"], matrix, rotation), "about": each["about"]}
            for each in metadata["scans"]
        ]
    if elements := metadata.get("ply_elements"):
        tables = {name: _moved_fields(table, matrix, rotation) for name, table in elements.tables.items()}
        metadata["ply_elements"] = replace(elements, tables=tables)
    return replace(cloud, xyz=xyz, fields=_moved_fields(cloud.fields, matrix, rotation), metadata=metadata)


def _moved_viewpoint(viewpoint: tuple[float, ...], matrix: np.ndarray, rotation: np.ndarray) -> tuple[float, ...]:
    turned = rotation @ Rotation.from_quat(np.roll(viewpoint[3:], -1)).as_matrix()
    return viewpoint_of(pose_of(turned, move(matrix, np.array([viewpoint[:3]]))[0]))


def _moved_fields(fields: Mapping[str, Any], matrix: np.ndarray, rotation: np.ndarray) -> dict[str, Any]:
    numeric = {name: each for name, each in fields.items() if isinstance(each, np.ndarray) and each.dtype.kind in "if"}
    changed = dict(fields)
    for stem, names, values in _groups(numeric):
        if values.shape[1] == 3 and _DIRECTION.fullmatch(stem):
            values = values @ rotation.T
        elif values.shape[1] == 3 and (_POSITION.fullmatch(stem) or not stem):
            values = move(matrix, values)
            numeric |= {name: numeric[name].astype(np.float64) for name in names}  # They may now be far out.
        elif values.shape[1] == 4 and _ORIENTATION.fullmatch(stem):
            values = _turned_quaternions(values, rotation)
        else:
            continue
        parts = [values] if len(names) == 1 else values.T
        changed |= {name: _like(numeric[name], part) for name, part in zip(names, parts, strict=True)}
    if vectors(numeric, _SPLAT_ROTATION) is not None:
        changed |= _moved_splats(numeric, matrix, rotation)
    return changed


def _groups(fields: Columns) -> Iterator[tuple[str, list[str], np.ndarray]]:
    """Vectors and quaternions, scalar first: the plain name that their fields share, those fields, and their values."""
    parts: dict[tuple[str, bool], dict[str, str]] = {}
    for name, values in fields.items():
        plain = plain_name(name)
        if values.shape[1:] == (3,):
            yield plain, [name], values.astype(np.float64)
        elif values.ndim == 1 and plain:
            parts.setdefault((plain[:-1], False), {})[plain[-1]] = name
            parts.setdefault((plain[1:], True), {})[plain[0]] = name
    for (stem, axis_first), named in parts.items():
        # A name that starts with its axis is as in `x_normal` and `x_t`. A `t` before the axis is a translation.
        if (stem == "t") != (axis_first and len(stem) < 2) or (axis_first and stem.startswith("axis")):
            continue
        axes = next((each for each in _axis_names(stem) if set(each) <= named.keys()), None)
        if axes is not None:
            names = [named[axis] for axis in axes]
            yield stem, names, np.column_stack([fields[name] for name in names]).astype(np.float64)
    # Metrology programs call normals i, j and k, but so are the indices of a grid.
    names = [name for axis in "ijk" for name in fields if plain_name(name) == axis]
    if len(names) == 3 and (found := vectors(fields, names)) is not None and are_normals(found):
        yield "normal", names, found


def _axis_names(stem: str) -> tuple[str, ...]:
    """The last letters that the fields of one vector or quaternion may have."""
    if _ORIENTATION.fullmatch(stem):
        return ("wxyz", "0123") if stem in ("rot", "q") else ("wxyz",)
    return ("xyz", "012", "123", "ijk") if len(stem) > 1 else ("xyz",)


def _like(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    if old.dtype.kind == "f":
        return new.astype(old.dtype)
    return new.round().clip(np.iinfo(old.dtype).min, np.iinfo(old.dtype).max).astype(old.dtype)


def _turned_quaternions(wxyz: np.ndarray, rotation: np.ndarray) -> np.ndarray:
    """The product with the rotation's quaternion, which keeps their lengths: those of splats are not 1."""
    x, y, z, w = Rotation.from_matrix(rotation).as_quat()
    return wxyz @ np.array([[w, x, y, z], [-x, w, z, -y], [-y, -z, w, x], [-z, y, -x, w]])


def _moved_splats(fields: Columns, matrix: np.ndarray, rotation: np.ndarray) -> Columns:
    """The logarithms of Gaussian splats' sizes, and the spherical harmonics of their colours (Kerbl et al., 2023)."""
    growth = np.log(abs(np.linalg.det(matrix[:3, :3]))) / 3
    sizes = [name for name in ("scale_0", "scale_1", "scale_2") if name in fields and abs(growth) > 1e-9]
    changed: Columns = {name: _like(fields[name], fields[name] + growth) for name in sizes}
    terms = sum(name.startswith("f_rest_") for name in fields) // 3
    directions = np.random.default_rng(0).normal(size=(64, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    # The new coefficients give, towards any direction, what the old ones gave towards that direction turned back.
    turn = np.linalg.lstsq(_harmonics(directions)[:, :terms], _harmonics(directions @ rotation)[:, :terms])[0]
    for channel in range(3) if terms in (3, 8, 15) else ():
        names = [f"f_rest_{channel * terms + index}" for index in range(terms)]
        if (values := vectors(fields, names)) is not None:
            changed |= {name: _like(fields[name], new) for name, new in zip(names, turn @ values.T, strict=True)}
    return changed


def _harmonics(directions: np.ndarray) -> np.ndarray:
    """(N, 15) the real spherical harmonics of degrees 1 to 3, with the Condon-Shortley phase, as splats use them."""
    x, y, z = directions.T
    xx, yy, zz = x * x, y * y, z * z
    polynomials = [
        *(-y, z, -x),
        *(x * y, -y * z, 3 * zz - 1, -x * z, xx - yy),
        *(-y * (3 * xx - yy), x * y * z, -y * (5 * zz - 1), z * (5 * zz - 3), -x * (5 * zz - 1), z * (xx - yy)),
        -x * (xx - 3 * yy),
    ]
    squared_norms = [*[3 / 4] * 3, 15 / 4, 15 / 4, 5 / 16, 15 / 4, 15 / 16]
    squared_norms += [35 / 32, 105 / 4, 21 / 32, 7 / 16, 21 / 32, 105 / 16, 35 / 32]
    return np.stack(polynomials, axis=1) * np.sqrt(np.array(squared_norms) / np.pi)
