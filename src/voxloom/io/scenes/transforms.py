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
from voxloom.io.scenes.settings import SceneSettings
from voxloom.io.text.json_file import read_json

_MODELS = ("OPENCV", "OPENCV_FISHEYE", "PINHOLE", "SIMPLE_PINHOLE", "SIMPLE_RADIAL", "RADIAL")
_DEPTH_UNITS = ("integer_depth_scale", "depth_unit_scale_factor", "depth_scale")
_OTHER_LENSES = ("latlong", "equirectangular", "orthographic", "ftheta_p0")
"""Instant NGP's keys for cameras that are not perspective."""
_FOCAL_KEYS = ("fl_x", "fl_y", "camera_angle_x", "camera_angle_y", "x_fov", "y_fov")
_TERMS = ("k1", "k2", "k3", "k4", "p1", "p2")
"""In the order of nerfstudio's `distortion_params`."""


def find_transforms(path: Path) -> Path | None:
    if path.suffix.lower() == ".json" and path.is_file():
        return path if b'"transform_matrix"' in path.read_bytes().replace(b"\0", b"") else None
    return child(path, "transforms.json", "transforms_train.json")


def list_transforms(path: Path, settings: SceneSettings) -> Listing:
    file = find_transforms(path)
    assert file is not None
    content = read_json(file)
    try:
        entries = [_entry(_with_defaults(frame, content), file) for frame in content["frames"]]
        unit = float(next((content[key] for key in _DEPTH_UNITS if content.get(key)), 0))
        depth_scale = 1 / unit if 0 < unit <= 1 else unit if unit > 1 else None
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError, ZeroDivisionError) as error:
        raise InputError(
            f"{file} must list `frames`, each with a `file_path` and a 4x4 `transform_matrix` "
            f"({type(error).__name__}: {error}). Export it again."
        ) from None
    return Listing("transforms.json", entries, depth_scale, "opengl", metric=any(entry.depth for entry in entries))


def _with_defaults(frame: dict[str, Any], shared: dict[str, Any]) -> dict[str, Any]:
    """A frame's own focal length or distortion stands, even where the file's is spelled another way."""
    hidden = ["distortion_params"] if frame.keys() & _TERMS and "distortion_params" not in frame else []
    if frame.keys() & _FOCAL_KEYS[2:]:
        hidden += _FOCAL_KEYS
    return {key: value for key, value in shared.items() if key not in hidden} | frame


def _entry(frame: dict[str, Any], file: Path) -> Entry:
    color = _locate(frame["file_path"], file.parent)
    named = frame.get("depth_file_path", frame.get("depth_path"))
    matrix, pose = frame.get("transform_matrix"), None
    if matrix is not None:
        pose = np.vstack([np.array(matrix, float).reshape(-1, 4)[:3], (0, 0, 0, 1)]).reshape(4, 4)
        sizes = np.linalg.norm(pose[:3, :3], axis=0)
        if sizes.min() > 0 and 0.01 < np.abs(sizes - 1).max() < math.inf:
            pose[:3, :3] /= sizes  # Blender's matrices carry the scale of the camera object, which changes no picture.
    lens = _lens(frame, color, file) if color.is_file() else None
    depth, mask = (_locate(each, file.parent) if each else None for each in (named, frame.get("mask_path")))
    return Entry(color.name, pose, lens, color, depth, mask=mask)


def _locate(written: str, folder: Path) -> Path:
    """Paths may lack their suffix, or be absolute ones from the machine that wrote them."""
    path = folder / written.replace("\\", "/")
    places = (path, folder / path.parent.name / path.name)
    options = (Path(f"{place}{suffix}") for place in places for suffix in ("", *IMAGE_SUFFIXES))
    return next((option for option in options if option.is_file()), path)


def _lens(frame: dict[str, Any], color: Path, file: Path) -> Lens | None:
    model = next((key for key in _OTHER_LENSES if frame.get(key)), frame.get("camera_model", "OPENCV"))
    if model not in _MODELS:
        raise InputError(f"{file} uses the camera model {model}, which is not read. Export perspective images.")
    width, height = (
        (round(float(frame["w"])), round(float(frame["h"]))) if {"w", "h"} <= frame.keys() else image_size(color)
    )
    fx, fy = _focal(frame, "x", width), _focal(frame, "y", height)
    if not (fx or fy):
        return None
    fisheye = model == "OPENCV_FISHEYE" or bool(frame.get("is_fisheye"))
    listed = frame.get("distortion_params") or [frame.get(key, 0) for key in _TERMS]
    k1, k2, k3, k4, p1, p2 = map(float, [*listed, *[0] * (len(_TERMS) - len(listed))])
    cx, cy = float(frame.get("cx", width / 2)) - 0.5, float(frame.get("cy", height / 2)) - 0.5
    terms = (k1, k2, k3, k4) if fisheye else (k1, k2, p1, p2, k3)
    return Lens(fx or fy, fy or fx, cx, cy, (width, height), terms, fisheye, 0.0 if fisheye else k4)


def _focal(frame: dict[str, Any], axis: str, side: int) -> float:
    angle = float(frame.get(f"camera_angle_{axis}") or math.radians(frame.get(f"{axis}_fov", 0)))
    return float(frame.get(f"fl_{axis}") or (side / 2 / math.tan(angle / 2) if angle else 0))
