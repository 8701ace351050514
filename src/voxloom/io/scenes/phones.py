"""What the scanning apps of phones with LiDAR export: Stray Scanner's folders, and Polycam's raw data."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from voxloom.errors import InputError
from voxloom.io.files import child, list_files
from voxloom.io.images import DEPTH_SUFFIXES, IMAGE_SUFFIXES, image_size
from voxloom.io.scenes.intrinsics import read_lens
from voxloom.io.scenes.lens import Lens
from voxloom.io.scenes.listing import Entry, Listing
from voxloom.io.scenes.pairing import key_of, rows_of
from voxloom.io.scenes.pose_files import read_poses
from voxloom.io.scenes.settings import SceneSettings
from voxloom.io.text.json_file import read_json


def is_stray_scanner(folder: Path) -> bool:
    return all(child(folder, name) for name in ("odometry.csv", "camera_matrix.csv", "depth"))


def list_stray_scanner(folder: Path, settings: SceneSettings) -> Listing:
    """Colour is a video, which is not read. Frames that were extracted into `rgb/` or `images/` are."""
    depths = {key_of(path): path for path in list_files(folder / "depth", DEPTH_SUFFIXES)}
    colors = {key_of(path): path for name in ("rgb", "images") for path in list_files(folder / name, IMAGE_SUFFIXES)}
    if not depths:
        raise InputError(f"{folder / 'depth'} holds no depth images. Copy the whole export.")
    poses = read_poses(folder / "odometry.csv", settings).matrices
    by_key = dict(zip(rows_of(list(depths), len(poses), folder, folder / "odometry.csv"), poses, strict=True))
    lens, (width, height) = read_lens(folder / "camera_matrix.csv"), image_size(next(iter(depths.values())))
    factor = max(round(2 * (2 * lens.cx + 1) / width) / 2, 1)  # The matrix is the video's: 1920 pixels, to depth's 256.
    lens = replace(lens, size=(round(width * factor), round(height * factor)))
    entries = [Entry(path.name, by_key[key], lens, colors.get(key), path) for key, path in depths.items()]
    return Listing("Stray Scanner", entries, 1000.0)


def find_keyframes(folder: Path) -> Path | None:
    frames = child(folder, "keyframes") or folder
    cameras = list_files(frames / "cameras", [".json"])
    return frames if cameras and b'"t_00"' in cameras[0].read_bytes() else None


def list_polycam(folder: Path, settings: SceneSettings) -> Listing:
    """With the poses that the app has corrected by closing loops, where it has."""
    frames = find_keyframes(folder)
    assert frames is not None
    prefix = "corrected_" if list_files(frames / "corrected_cameras", [".json"]) else ""
    colors = {path.stem: path for path in list_files(frames / f"{prefix}images", IMAGE_SUFFIXES)}
    depths = {path.stem: path for path in list_files(frames / "depth", DEPTH_SUFFIXES)}
    entries = []
    for path in list_files(frames / f"{prefix}cameras", [".json"]):
        pose, lens = _polycam_camera(path)
        uncropped = frames / "cameras" / path.name  # Corrected images are cropped, and depth is not.
        depth_lens = _polycam_camera(uncropped)[1] if prefix and uncropped.exists() else None
        entries.append(Entry(path.stem, pose, lens, colors.get(path.stem), depths.get(path.stem), None, depth_lens))
    return Listing("Polycam", entries, 1000.0, "opengl")


def _polycam_camera(path: Path) -> tuple[np.ndarray, Lens]:
    camera = read_json(path)
    try:
        rows = [[float(camera[f"t_{row}{column}"]) for column in range(4)] for row in range(3)]
        fx, fy, cx, cy = (float(camera[key]) for key in ("fx", "fy", "cx", "cy"))
        return np.array([*rows, [0, 0, 0, 1]]), Lens(fx, fy, cx, cy, (int(camera["width"]), int(camera["height"])))
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not a camera of Polycam's ({error!r}). Export the capture again.") from None
