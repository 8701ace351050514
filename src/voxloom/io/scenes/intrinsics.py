"""Files of camera intrinsics and depth units, as programs write them and people type them."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from voxloom.errors import InputError
from voxloom.io.columns import plain_name
from voxloom.io.files import list_files
from voxloom.io.scenes.lens import Lens
from voxloom.io.text.json_file import read_json
from voxloom.io.text.numbers import excerpt, read_text, typed_number
from voxloom.io.text.rows import Rows, read_rows, without_comment

_TERMS = ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6")
_SPELLINGS = {
    "matrix": "intrinsicmatrix k camk cameramatrix intrinsics intrinsic mcalibrationintrinsic matrix mtx",
    "distortion": "distortion distortioncoefficients distortioncoeffs distcoeffs dist d coeffs",
    "fx": "fx flx",
    "fy": "fy fly",
    "cx": "cx ppx mx",
    "cy": "cy ppy my",
    "width": "width w imagewidth mwidth",
    "height": "height h imageheight mheight",
    **{term: term for term in _TERMS},
}
_KEYS = {spelling: key for key, spellings in _SPELLINGS.items() for spelling in spellings.split()}
_CAMERAS = {"color": re.compile("colou?r|rgb", re.IGNORECASE), "depth": re.compile("depth", re.IGNORECASE)}
_NUMBER = r"[-+\u2212]?(?:\d+(?:[.,]\d+|\.)?|\.\d+)(?:[eE][-+]?\d+)?"
_PAIR = re.compile(rf"(?<![\w.])([A-Za-z_][\w.]{{0,80}})\"?[ \t]*(?:\(\w+\) ?)?[=:,; \t][ \t]*\"?({_NUMBER})")
_LIST = re.compile(r"\s*\"?([A-Za-z_][\w. ]{0,80}?)\"?\s*(?:[=:]\s*([-+\[(\d.].*)?)?")
_FISHEYE = re.compile("fisheye|equidistant|kannala", re.IGNORECASE)
_DEPTH_SCALE = re.compile(r"(m|png|integer)?depth(map|unit|image)?(scale|scaling|factor|shift|units?)(factor)?")
_NOTES = re.compile(r"depth|intrinsic|cam|calib|info|meta|config|settings|param|^k$", re.IGNORECASE)
"""In the names of the files that may state the unit of depth."""


@dataclass
class _Section:
    """What a file says of one camera."""

    values: dict[str, list[float]] = field(default_factory=dict)
    lines: list[str] = field(default_factory=list)
    """Those that give no key, in their places among empty ones."""

    def add(self, path: Path, name: str, values: list[float]) -> list[float]:
        key = _KEYS.get(plain_name(re.sub("(?i)colou?r|rgb|depth", "", name.rpartition(".")[2])) or "matrix")
        if key and values and self.values.setdefault(key, values) != values:
            raise InputError(
                f"{path} gives {name} twice, with different values. Keep one, put each camera's under a line `color` "
                "or `depth`, or give --intrinsics FX FY CX CY."
            )
        return values


def read_lens(path: Path) -> Lens:
    """The colour camera of such a file, or its only one."""
    lenses = read_lenses(path)
    return lenses.get("color") or lenses["depth"]


def read_lenses(path: Path) -> dict[str, Lens]:
    """The `color` camera, which stands for both unless there is a `depth` one too.

    Each is a 3x3 or 4x4 matrix, a line of `fx fy cx cy [distortion]`, or named values, as text or JSON. Sections or
    keys that name colour and depth tell them apart.
    """
    text = read_text(path)
    sections = _json_sections(path) if path.suffix.lower() == ".json" else _text_sections(path, text)
    fisheye = bool(_FISHEYE.search("\n".join(map(without_comment, text.splitlines()))))
    named = {camera: _named_values(path, section) for camera, section in sections.items()}
    shared = named.get("", {})
    found = {camera: shared | values for camera, values in named.items() if camera and "fx" in values}
    if "color" not in found and "fx" in shared:
        found["color"] = shared | named.get("color", {})
    if not found or any(not {"cx", "cy"} <= values.keys() for values in found.values()):
        raise _no_intrinsics(path)
    return {camera: _lens(path, values, fisheye) for camera, values in found.items()}


def _camera_in(text: str) -> str:
    named = [camera for camera, pattern in _CAMERAS.items() if pattern.search(text)]
    return named[0] if len(named) == 1 else ""


def _json_sections(path: Path) -> dict[str, _Section]:
    sections: dict[str, _Section] = {}
    for keys, value in _leaves(read_json(path), ()):
        name = next((key for key in reversed(keys) if key != "data"), "matrix")
        camera = next(filter(None, map(_camera_in, reversed(keys))), "")
        try:
            numbers = np.array(value, float).ravel().tolist()
        except (TypeError, ValueError, OverflowError):
            if isinstance(value, list) and plain_name(name) in _KEYS:
                raise InputError(f"{path} holds {excerpt(str(value))} where numbers belong. Correct it.") from None
            continue
        if len(numbers) > 1 or plain_name(name) not in _CAMERAS:
            sections.setdefault(camera, _Section()).add(path, name, numbers)
    return sections


def _leaves(value: Any, keys: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(item, (*keys, key))
    elif isinstance(value, list) and any(isinstance(item, dict) for item in value):
        for item in value:
            yield from _leaves(item, keys)
    elif value is not None:
        yield keys, value


def _text_sections(path: Path, text: str) -> dict[str, _Section]:
    sections: dict[str, _Section] = {}
    camera, title = "", "matrix"
    growing: list[float] = []
    for number, typed in enumerate(text.splitlines()):
        line = without_comment(typed[:10_000]).strip()
        pairs, keyed = _PAIR.findall(line), _LIST.fullmatch(line)
        section = sections.setdefault(_camera_in(line) or camera, _Section())
        if keyed and keyed[2] and len(pairs) < 2 and len(numbers := _numbers_in(path, keyed[2])) > 1:
            growing = section.add(path, title if keyed[1] == "data" else keyed[1], numbers)
        elif pairs and any(_KEYS.get(plain_name(re.sub("(?i)colou?r|rgb|depth|.*\\.", "", key))) for key, _ in pairs):
            for key, value in pairs:
                own = sections.setdefault(_camera_in(key) or _camera_in(line) or camera, _Section())
                own.add(path, key, [typed_number(value) or 0.0])
            growing = []
        elif not re.search("[A-DF-Za-df-z]", line) and re.search(r"\d", line):
            if growing:
                growing += _numbers_in(path, line)
            elif _KEYS.get(plain_name(title)) == "distortion":
                growing = section.add(path, title, _numbers_in(path, line))
            else:
                section.lines += [""] * (number - len(section.lines)) + [line]
        elif typed.strip() and not pairs:
            if _camera_in(typed) or re.fullmatch(r"\[.*\]", line):
                camera = _camera_in(typed)
            section = sections.setdefault(camera, _Section())
            if "fx" in typed.lower() and not section.lines:  # A header.
                section.lines = [""] * number + [typed]
            title, growing = keyed[1] if keyed else title, []
    return sections


def _numbers_in(path: Path, text: str) -> list[float]:
    words = re.findall(r"[^\s;\[\]()]+", text)
    return read_rows(path, text).flat() if all(re.fullmatch(r"[-+\u2212\d.,eE]+", word) for word in words) else []


def _named_values(path: Path, section: _Section) -> dict[str, float]:
    named = {key: values[0] for key, values in section.values.items() if key not in ("matrix", "distortion")}
    named |= dict(zip(_TERMS, section.values.get("distortion", ()), strict=False))
    if {"fx", "cx", "cy"} <= named.keys():
        return named
    rows = read_rows(path, "\n".join(section.lines))
    if len(section.values.get("matrix", ())) > 1:
        rows = Rows([section.values["matrix"]])
    return named | _from_rows(path, rows) if rows.values else named


def _from_rows(path: Path, rows: Rows) -> dict[str, float]:
    flat = rows.flat()
    for cells, _ in rows.headings:
        keys = [_KEYS.get(plain_name(cell.partition("(")[0]), "") for cell in cells]
        if len(keys) == len(flat) and {"fx", "cx", "cy"} <= set(keys):
            return dict(zip(keys, flat, strict=True))
    if [len(row) for row in rows.values] in ([3, 3, 3, 4], [3, 3, 3, 5], [3, 3, 3, 8]):
        return _from_rows(path, Rows([flat[:9]])) | dict(zip(_TERMS, flat[9:], strict=False))
    if len(flat) in (9, 12, 16):
        matrix = np.array(flat, float).reshape(4 if len(flat) == 16 else 3, -1)[:3, :3]
        matrix = matrix.T if matrix[2, :2].any() else matrix
        if matrix[2].tolist() == [0, 0, 1] and matrix[1, 0] == 0:
            if abs(matrix[0, 1]) > 0.01 * abs(matrix[0, 0]):
                raise InputError(f"{path} has a skew of {matrix[0, 1]:g} pixels. Give --intrinsics to go without it.")
            return dict(zip(("fx", "fy", "cx", "cy"), matrix[[0, 1, 0, 1], [0, 1, 2, 2]].tolist(), strict=True))
    if len(flat) in (4, 8, 9) and len(rows.values) != 3 and all(abs(term) < 50 for term in flat[4:]):
        return dict(zip(("fx", "fy", "cx", "cy", *_TERMS), flat, strict=False))
    raise _no_intrinsics(path)


def _no_intrinsics(path: Path) -> InputError:
    return InputError(f"{path} does not hold intrinsics. Write a 3x3 matrix, or one line of `fx fy cx cy`.")


def _lens(path: Path, named: dict[str, float], fisheye: bool) -> Lens:
    focal = named["fx"], named.get("fy", named["fx"])
    if not (min(focal) > 0 and all(map(math.isfinite, named.values()))):
        raise InputError(f"{path} gives the focal lengths {focal}. They must be positive, and all values finite.")
    width, height = named.get("width", 0), named.get("height", 0)
    size = (int(width), int(height)) if min(width, height) >= 1 else None
    terms: tuple[str, ...] = _TERMS
    if fisheye:  # Its four terms come under their own names, or as a list, which has filled a pinhole's first four.
        terms = ("k1", "k2", "k3", "k4") if "k4" in named or "p1" not in named else _TERMS[:4]
    return Lens(*focal, named["cx"], named["cy"], size, tuple(named.get(key, 0.0) for key in terms), fisheye)


def read_key_values(path: Path) -> dict[str, float]:
    """The numbers of `key = value`, `key: value` and `key value` pairs, outside comments."""
    pairs = (pair for line in read_text(path).splitlines() for pair in _PAIR.findall(without_comment(line)))
    return {key.lower().rpartition(".")[2]: typed_number(value) or 0.0 for key, value in pairs}


def stated_depth_scale(folder: Path) -> float | None:
    """The units of depth in a metre, if a scene's small files state those, or the metres in a unit."""
    scales: dict[float, Path] = {}
    for path in list_files(folder, (".txt", ".json", ".yaml", ".yml", ".ini", ".cfg", ".toml")):
        if _NOTES.search(path.stem) and not re.search(r"\d{3}", path.stem) and path.stat().st_size < 20_000:
            for value in _depth_scales_in(path):
                if 0.02 < value < 50 and value != 1:
                    raise InputError(
                        f"{path} gives a depth scale of {value:g}, which could be in millimetres or in metres. "
                        "Give --depth-scale, the units in a metre."
                    )
                if 0 < value < math.inf and value != 1:  # One means that the depths are in their type's usual unit.
                    scales[float(f"{max(value, 1 / value):.6g}")] = path
    if len(scales) > 1:
        raise InputError(f"{' and '.join(map(str, scales.values()))} give different depth scales. Give --depth-scale.")
    return next(iter(scales), None)


def _depth_scales_in(path: Path) -> list[float]:
    text, pairs = read_text(path), read_key_values(path)
    if _DEPTH_SCALE.fullmatch(plain_name(path.stem)) and not pairs:
        return read_rows(path).flat()[:1]
    # A bare `scale` is the depth's in Replica's cam_params.json, and in a section on depth.
    bare = path.stem == "cam_params" or re.search(r"(?i)depth\W*\n?[^}\[]{0,300}\bscale\W", text)
    return [
        value for key, value in pairs.items() if _DEPTH_SCALE.fullmatch(plain_name(key)) or (bare and key == "scale")
    ]
