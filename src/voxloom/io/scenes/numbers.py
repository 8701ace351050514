"""The small text files that hold poses and intrinsics, as programs write them and people type them."""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from voxloom.errors import InputError
from voxloom.geometry.rigid import pose_of
from voxloom.io.images import IMAGE_SUFFIXES
from voxloom.io.scenes.lens import Lens
from voxloom.io.text.json_file import read_json
from voxloom.io.text.numbers import excerpt, read_text

_WINDOWS_NAN = re.compile(r"[-+]?(1\.#(INF|IND|QNAN)\d*|nan\(\w+\))|#(N/A|DIV/0!|(VALUE|NUM|REF)!)", re.IGNORECASE)
_GROUPED = re.compile(r'"[-+]?\d{1,3}(,\d{3})+\.\d+"|(?<![^;])[-+]?[1-9]\d{0,2}(\s\d{3})+,\d+(?![^;])')
"""A whole cell with thousands marks: "1,234.5" in quotes, or 1 234,5 between semicolons."""
_QUOTED_DECIMAL = re.compile(r'"([-+]?\d+),(\d+)"')
_DECIMAL_COMMA = re.compile(r"[-+]?\d+(,\d+)?([eE][-+]?\d+)?")
_COLUMNS = ("x", "y", "z", "qx", "qy", "qz", "qw")
_TERMS = ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6")
_MATRICES = ("intrinsic_matrix", "K", "cam_K", "camera_matrix", "intrinsics")
_DISTORTIONS = ("distortion", "distortion_coefficients", "dist_coeffs", "dist", "D", "coeffs")
_ALIASES = {"ppx": "cx", "ppy": "cy", "fl_x": "fx", "fl_y": "fy", "image_width": "width", "image_height": "height"}
_POSE_FORMS = "Give 4x4 or 3x4 matrices, whole or one to a line, or lines of `time tx ty tz qx qy qz qw`."


@dataclass(frozen=True)
class Table:
    header: list[str]
    """The words of the last line before the numbers, less that of the images' column."""
    rows: list[list[float]]
    names: list[str]
    """For each row, the image that it names, or nothing."""


def read_table(path: Path) -> Table:
    """Rows of numbers, after any title and header."""
    header: list[str] = []
    rows: list[Any] = []
    names = []
    text = _WINDOWS_NAN.sub("nan", read_text(path).replace("\N{MINUS SIGN}", "-"))
    for number, line in enumerate(text.splitlines(), 1):
        content, _, comment = line.partition("#")
        words = _split(content)
        name = next((word for word in words if word.lower().endswith(IMAGE_SUFFIXES)), "")
        values = [_number(word) for word in words if word != name]
        if values and None not in values:
            if name and not rows and len(header) == len(words):
                del header[words.index(name)]
            rows.append([value for value in values if value is not None])
            names.append(name)
        elif words and (rows or sum(value is not None for value in values) > max(1, len(values) // 2)):
            word = next((word for word in words if word != name and _number(word) is None), name)
            raise InputError(f"Line {number} of {path} holds '{word[:40]}' where a number belongs. Correct it.")
        elif not rows and (len(found := words or _split(comment)) > 3 or words):
            header = [word.lower() for word in found]
    return Table(header, rows, names)


def _split(line: str) -> list[str]:
    line = _GROUPED.sub(lambda cell: re.sub("," if cell[1] else r"\s", "", cell[0]), line)
    line = _QUOTED_DECIMAL.sub(r"\1.\2", line)
    spaced = re.sub(r"[;|\[\]\"']", " ", line).split()
    numbers = [word for word in spaced if "," in word or not word.lower().endswith(IMAGE_SUFFIXES)]
    if len(numbers) > 1 and all(_DECIMAL_COMMA.fullmatch(word) for word in numbers):
        return [word.replace(",", ".") for word in spaced]
    return " ".join(spaced).replace(",", " ").split()


def _number(word: str) -> float | None:
    try:
        return float(word)
    except ValueError:
        return None


def pose_from(translation: Any, xyzw: Any) -> np.ndarray:
    """(4, 4), or NaN where the quaternion is not a rotation."""
    if not (np.isfinite(xyzw).all() and np.linalg.norm(xyzw) > 1e-6):
        return np.full((4, 4), np.nan)
    return pose_of(Rotation.from_quat(xyzw).as_matrix(), translation)


def read_poses(path: Path) -> tuple[list[np.ndarray], list[str]]:
    """Every (4, 4) pose of a file, and the images that they name, if all of them do."""
    if path.suffix.lower() == ".npy":
        return _read_pose_array(path), []
    table = read_table(path)
    rows, widths = table.rows, {len(row) for row in table.rows}
    if path.suffix.lower() == ".log" and len(rows) % 5 == 0:  # Redwood's: a line of indices before each matrix.
        rows = [row for index, row in enumerate(rows) if index % 5]
        widths = {len(row) for row in rows}
    if widths == {4}:
        return _stacked(np.array(rows), path), []
    usual = {7, 8, 12, 13, 16, 17, len(table.header) if _columns(table.header) else 7}
    if len(widths) > 1 or not widths <= usual:
        raise InputError(f"{path} has lines of {' and '.join(map(str, sorted(widths)))} numbers. {_POSE_FORMS}")
    return [_row_pose(row, table.header) for row in rows], table.names if all(table.names) else []


def _read_pose_array(path: Path) -> list[np.ndarray]:
    try:
        array = np.load(path, allow_pickle=False).astype(float)
        matrices = array.reshape(-1, array.shape[-2] if array.shape[-1] == 4 else array.shape[-1] // 4, 4)
        return [_square(matrix) for matrix in matrices]
    except (OSError, ValueError, EOFError, IndexError):
        raise InputError(f"{path} does not hold poses. Save an array of shape (frames, 4, 4).") from None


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
    words = [re.sub(r"^[tp]_?(?=[xyz]$)|(?<=^q)_", "", word) for word in header]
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
        table = Table([], [], []) if content else read_table(path)
        flat = [value for row in table.rows for value in row] if matrix is None else _flattened(matrix, path)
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


def _name_values(flat: list[float], table: Table, path: Path) -> dict[str, float]:
    if len(table.rows) == 1 and len(table.header) == len(flat) and {"fx", "cx", "cy"} <= set(table.header):
        return dict(zip(table.header, flat, strict=True))
    if [len(row) for row in table.rows] in ([3, 3, 3, 4], [3, 3, 3, 5], [3, 3, 3, 8]):
        return _name_values(flat[:9], Table([], [], []), path) | dict(zip(_TERMS, flat[9:], strict=False))
    if len(flat) in (9, 12, 16):
        matrix = np.array(flat, float).reshape(4 if len(flat) == 16 else 3, -1)[:3, :3]
        matrix = matrix.T if matrix[2, :2].any() else matrix
        if matrix[2].tolist() == [0, 0, 1] and matrix[1, 0] == 0:
            return dict(zip(("fx", "fy", "cx", "cy"), matrix[[0, 1, 0, 1], [0, 1, 2, 2]].tolist(), strict=True))
    terms = flat[4:]
    if table.rows and len(flat) in (4, 8, 9) and len(table.rows) != 3 and all(abs(term) < 50 for term in terms):
        return dict(zip(("fx", "fy", "cx", "cy", *_TERMS), flat, strict=False))
    raise InputError(f"{path} does not hold intrinsics. Write a 3x3 matrix, or one line of `fx fy cx cy`.")
