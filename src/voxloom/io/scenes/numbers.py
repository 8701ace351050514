"""The small text files that hold poses and intrinsics, as programs write them and people type them."""

import math
import re
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from voxloom.errors import InputError
from voxloom.geometry.poses import pose_of
from voxloom.io.formats.npy import map_array
from voxloom.io.scenes.lens import Lens
from voxloom.io.text.json_file import read_json
from voxloom.io.text.numbers import excerpt, read_text
from voxloom.io.text.rows import Rows, read_rows

_COLUMNS = ("x", "y", "z", "qx", "qy", "qz", "qw")
_TERMS = ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6")
_MATRICES = ("intrinsic_matrix", "K", "cam_K", "camera_matrix", "intrinsics")
_DISTORTIONS = ("distortion", "distortion_coefficients", "dist_coeffs", "dist", "D", "coeffs")
_ALIASES = {"ppx": "cx", "ppy": "cy", "fl_x": "fx", "fl_y": "fy", "image_width": "width", "image_height": "height"}
_POSE_FORMS = "Give 4x4 or 3x4 matrices, whole or one to a line, or lines of `time tx ty tz qx qy qz qw`."


def pose_from(translation: Any, xyzw: Any) -> np.ndarray:
    """(4, 4), or NaN where the quaternion is not a rotation."""
    if not (np.isfinite(xyzw).all() and np.linalg.norm(xyzw) > 1e-6):
        return np.full((4, 4), np.nan)
    return pose_of(Rotation.from_quat(xyzw).as_matrix(), translation)


def read_poses(path: Path) -> tuple[list[np.ndarray], list[str]]:
    """Every (4, 4) pose of a file, and the images that they name, if all of them do."""
    if path.suffix.lower() == ".npy":
        return _read_pose_array(path), []
    table = read_rows(path)
    rows, widths = table.values, {len(row) for row in table.values}
    if path.suffix.lower() == ".log" and len(rows) % 5 == 0:  # Redwood's: a line of indices before each matrix.
        rows = [row for index, row in enumerate(rows) if index % 5]
        widths = {len(row) for row in rows}
    if widths == {4}:
        return _stacked(np.array(rows), path), []
    usual = {7, 8, 12, 13, 16, 17, len(table.header) if _columns(table.header) else 7}
    if len(widths) > 1 or not widths <= usual:
        raise InputError(f"{path} has lines of {' and '.join(map(str, sorted(widths)))} numbers. {_POSE_FORMS}")
    return [_row_pose(row, table.header) for row in rows], table.images if all(table.images) else []


def _read_pose_array(path: Path) -> list[np.ndarray]:
    array = map_array(path)
    height = array.shape[-2] if array.ndim > 1 and array.shape[-1] == 4 else sum(array.shape[-1:]) / 4
    if height not in (3, 4) or array.dtype.kind not in "iuf":
        raise InputError(f"{path} does not hold poses. Save an array of shape (frames, 4, 4).")
    return [_square(matrix) for matrix in array.astype(float).reshape(-1, int(height), 4)]


def _stacked(rows: np.ndarray, path: Path) -> list[np.ndarray]:
    for height in (4, 3):
        if len(rows) % height == 0:
            matrices = rows.reshape(-1, height, 4)
            homogeneous = np.isclose(matrices[:, -1, 3], 1).any() or len(rows) % 3 or not np.isfinite(rows).any()
            if height == 3 or homogeneous:
                return [_square(matrix) for matrix in matrices]
    raise InputError(f"{path} has {len(rows)} lines of four numbers, which is no whole matrix. {_POSE_FORMS}")


def _square(matrix: np.ndarray) -> np.ndarray:
    """(4, 4). A matrix that was written column by column shows it, by a translation in its last row."""
    if len(matrix) == 3:
        return np.vstack([matrix, (0, 0, 0, 1)])
    matrix = matrix.reshape(4, 4)
    return matrix.T if matrix[3, :3].any() and not matrix[:3, 3].any() else matrix


def _row_pose(row: list[float], header: list[str]) -> np.ndarray:
    if len(row) > 8 and not (len(row) == len(header) and _columns(header)):
        return _square(np.array(row[len(row) % 4 :]).reshape(-1, 4))
    return quaternion_pose(row, header)


def quaternion_pose(row: list[float], header: list[str]) -> np.ndarray:
    """The pose of `[time] tx ty tz qx qy qz qw`, or of those columns in the order that a header gives."""
    columns = _columns(header) or list(range(-7, 0))
    if len(header) != len(row):  # A header with other words in it gives only the order.
        columns = [sorted(columns).index(column) - 7 for column in columns]
    values = [row[column] for column in columns]
    return pose_from(values[:3], values[3:])


def _columns(header: list[str]) -> list[int]:
    """Where a header names a position and a quaternion, if it does."""
    words = [re.sub(r"^[tp]_?(?=[xyz]$)|(?<=^q)_|[(\[].*", "", word.lower()) for word in header]
    return [words.index(name) for name in _COLUMNS] if set(_COLUMNS) <= set(words) else []


def read_key_values(path: Path) -> dict[str, float]:
    """The numbers of `key = value`, `key: value` and `key value` pairs."""
    pairs = re.findall(
        r"([A-Za-z_][\w.]*)\"?[ \t]*[=: \t][ \t]*\"?([-+]?\d+(?:[.,]\d+)?(?:[eE][-+]?\d+)?)", read_text(path)
    )
    return {key.lower().rpartition(".")[2]: float(value.replace(",", ".")) for key, value in pairs}


def read_lens(path: Path) -> Lens:
    """From a 3x3 or 4x4 matrix, a line of `fx fy cx cy [distortion]`, named values, or JSON with a matrix."""
    named = read_key_values(path)
    content = read_json(path) if path.suffix.lower() == ".json" else {}
    if not isinstance(content, dict):
        content = {"K": content}
    matrix, terms = (next((content[key] for key in keys if key in content), None) for keys in (_MATRICES, _DISTORTIONS))
    named |= {name: named[alias] for alias, name in _ALIASES.items() if alias in named and name not in named}
    named |= {} if terms is None else dict(zip(_TERMS, _flattened(terms, path), strict=False))
    if not {"fx", "cx", "cy"} <= named.keys():
        table = Rows() if content else read_rows(path)
        flat = table.flat() if matrix is None else _flattened(matrix, path)
        named = (named if content else {}) | _name_values(flat, table, path)
    focal = named["fx"], named.get("fy", named["fx"])
    if not (min(focal) > 0 and all(map(math.isfinite, (*focal, named["cx"], named["cy"])))):
        raise InputError(f"{path} gives the focal lengths {focal}. They must be positive and finite, in pixels.")
    width, height = named.get("width", named.get("w", 0)), named.get("height", named.get("h", 0))
    size = (int(width), int(height)) if min(width, height) >= 1 else None
    distortion = tuple(named.get(key, 0.0) for key in _TERMS)
    return Lens(*focal, named["cx"], named["cy"], size, distortion)


def _flattened(value: Any, path: Path) -> list[float]:
    """The numbers of nested lists, or of the `data` that OpenCV and ROS wrap them in."""
    try:
        return np.array(value["data"] if isinstance(value, dict) else value, float).ravel().tolist()
    except (KeyError, TypeError, ValueError):
        raise InputError(f"{path} holds {excerpt(str(value))} where numbers belong. Correct it.") from None


def _name_values(flat: list[float], table: Rows, path: Path) -> dict[str, float]:
    header = [name.lower() for name in table.header]
    if len(table.values) == 1 and len(header) == len(flat) and {"fx", "cx", "cy"} <= set(header):
        return dict(zip(header, flat, strict=True))
    if [len(row) for row in table.values] in ([3, 3, 3, 4], [3, 3, 3, 5], [3, 3, 3, 8]):
        return _name_values(flat[:9], Rows(), path) | dict(zip(_TERMS, flat[9:], strict=False))
    if len(flat) in (9, 12, 16):
        matrix = np.array(flat, float).reshape(4 if len(flat) == 16 else 3, -1)[:3, :3]
        matrix = matrix.T if matrix[2, :2].any() else matrix
        if matrix[2].tolist() == [0, 0, 1] and matrix[1, 0] == 0:
            return dict(zip(("fx", "fy", "cx", "cy"), matrix[[0, 1, 0, 1], [0, 1, 2, 2]].tolist(), strict=True))
    terms = flat[4:]
    if table.values and len(flat) in (4, 8, 9) and len(table.values) != 3 and all(abs(term) < 50 for term in terms):
        return dict(zip(("fx", "fy", "cx", "cy", *_TERMS), flat, strict=False))
    raise InputError(f"{path} does not hold intrinsics. Write a 3x3 matrix, or one line of `fx fy cx cy`.")
