"""The `transforms.json` of NeRF, Instant NGP and nerfstudio."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from voxloom.errors import InputError
from voxloom.io.files import child
from voxloom.io.images import IMAGE_SUFFIXES, image_size
from voxloom.io.scenes.lens import Lens
from voxloom.io.scenes.listing import Entry, Listing
from voxloom.io.text.json_file import read_json

_MODELS = ("OPENCV", "OPENCV_FISHEYE", "PINHOLE", "SIMPLE_PINHOLE", "SIMPLE_RADIAL", "RADIAL")


def find_transforms(path: Path) -> Path | None:
    if path.suffix.lower() == ".json" and path.is_file():
        return path if b'"transform_matrix"' in path.read_bytes().replace(b"\0", b"") else None
    return child(path, "transforms.json", "transforms_train.json")


def list_transforms(path: Path) -> Listing:
    file = find_transforms(path)
    assert file is not None
    content = read_json(file)
    try:
        entries = [_entry({**content, **frame}, file) for frame in content["frames"]]
        unit = content.get("integer_depth_scale", content.get("depth_unit_scale_factor"))
        depth_scale = 1 / float(unit) if unit else None
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError, ZeroDivisionError) as error:
        raise InputError(
            f"{file} must list `frames`, each with a `file_path` and a 4x4 `transform_matrix` "
            f"({type(error).__name__}: {error}). Export it again."
        ) from None
    return Listing("transforms.json", entries, depth_scale, "opengl", metric=any(entry.depth for entry in entries))


def _entry(frame: dict[str, Any], file: Path) -> Entry:
    color = _locate(frame["file_path"], file.parent)
    named = frame.get("depth_file_path", frame.get("depth_path"))
    matrix, pose = frame.get("transform_matrix"), None
    if matrix is not None:
        pose = np.vstack([np.array(matrix, float).reshape(-1, 4)[:3], (0, 0, 0, 1)]).reshape(4, 4)
    lens = _lens(frame, color, file) if color.is_file() else None
    return Entry(color.name, pose, lens, color, _locate(named, file.parent) if named else None)


def _locate(written: str, folder: Path) -> Path:
    """Paths may lack their suffix, or be absolute ones from the machine that wrote them."""
    path = folder / written.replace("\\", "/")
    places = (path, folder / path.parent.name / path.name)
    options = (Path(f"{place}{suffix}") for place in places for suffix in ("", *IMAGE_SUFFIXES))
    return next((option for option in options if option.is_file()), path)


def _lens(frame: dict[str, Any], color: Path, file: Path) -> Lens | None:
    model = frame.get("camera_model", "OPENCV")
    if model not in _MODELS:
        raise InputError(f"{file} uses the camera model {model}, which is not read. Export perspective images.")
    width, height = (round(float(frame["w"])), round(float(frame["h"]))) if "w" in frame else image_size(color)
    fx, fy = _focal(frame, "x", width), _focal(frame, "y", height)
    if not (fx or fy):
        return None
    fisheye = model == "OPENCV_FISHEYE" or bool(frame.get("is_fisheye"))
    keys = ("k1", "k2", "k3", "k4") if fisheye else ("k1", "k2", "p1", "p2", "k3")
    cx, cy = float(frame.get("cx", width / 2)) - 0.5, float(frame.get("cy", height / 2)) - 0.5
    return Lens(fx or fy, fy or fx, cx, cy, (width, height), tuple(float(frame.get(key, 0)) for key in keys), fisheye)


def _focal(frame: dict[str, Any], axis: str, side: int) -> float:
    angle = frame.get(f"camera_angle_{axis}")
    return float(frame.get(f"fl_{axis}") or (side / 2 / math.tan(float(angle) / 2) if angle else 0))
