"""Recognising a scene's layout, and opening it."""

import contextlib
import logging
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from voxloom.config import update
from voxloom.errors import InputError
from voxloom.io.files import PathLike, list_files
from voxloom.io.scenes import archives, colmap, folders, frame_files, phones, record3d, transforms, tum
from voxloom.io.scenes.lens import Lens, Size
from voxloom.io.scenes.listing import Entry, Listing
from voxloom.io.scenes.scene import Scene
from voxloom.io.scenes.settings import SceneSettings

_log = logging.getLogger(__name__)

# A test and a reader for each layout. Those that may have depth come first.
_LAYOUTS: tuple[tuple[Callable[[Path], object], Callable[[Path, SceneSettings], Listing]], ...] = (
    (tum.is_tum, tum.list_tum),
    (transforms.find_transforms, transforms.list_transforms),
    (phones.is_stray_scanner, phones.list_stray_scanner),
    (phones.find_keyframes, phones.list_polycam),
    (record3d.find_metadata, record3d.list_record3d),
    (folders.has_frames, folders.list_folder),
    (colmap.find_model, colmap.list_colmap),
)
_RIGID_WITHIN = 0.05


def is_scene(path: PathLike) -> bool:
    """Whether a path is a folder of posed images in a known layout, a `transforms.json`, or a phone's archive."""
    with contextlib.suppress(OSError):
        return archives.is_zipped_capture(Path(path)) or any(recognises(Path(path)) for recognises, _ in _LAYOUTS)
    return False


def read_scene(path: PathLike, **settings: Any) -> Scene:
    """A lazy sequence of the usable frames of a scene. Those with a lost pose or a missing image are skipped.

    Args:
        path: The scene's folder, or the `.zip` or `.r3d` file that a phone exported.
        settings: What the layout lacks or has wrong: `intrinsics` and `depth_intrinsics` as (fx, fy, cx, cy),
            `distortion`, `depth_scale`, `axes`, `poses`, `pose_columns`, `euler`, `depth_along` and `up`, as in
            `SceneSettings`; and `depth=False` to leave depth images unread.
    """
    path, checked = Path(path), update(SceneSettings(), settings)
    try:
        listing = _list(path, checked)
    except OSError as error:
        raise InputError(f"{error.filename or path} cannot be read: {error.strerror}. Check its permissions.") from None
    entries, skipped = _usable(listing.entries, checked)
    reasons = ", ".join(f"{count} with {reason}" for reason, count in skipped.items())
    if not entries:
        raise InputError(f"{path} has no usable frames ({reasons or 'it lists none'}). Check its poses and images.")
    entries = _with_lenses(entries, checked, path)
    if skipped:
        _log.warning("Skipped %d of the %d frames of %s: %s.", skipped.total(), len(listing.entries), path, reasons)
    return Scene(path, replace(listing, entries=entries), checked, dict(skipped))


def describe_scene(path: PathLike, **settings: Any) -> dict[str, Any]:
    """What `voxloom info` shows."""
    scene = read_scene(path, **settings)
    camera, positions = scene.camera(0), scene.poses[:, :3, 3]
    held = {"color": scene.has_color, "depth": scene.has_depth, "labels": scene.has_labels}
    return {
        "layout": scene.listing.layout,
        "frames": len(scene),
        "skipped": sum(scene.skipped.values()),
        "skipped_for": dict(scene.skipped),
        "images": [kind for kind, present in held.items() if present],
        "size": [camera.width, camera.height],
        "intrinsics": camera.intrinsics[[0, 1, 0, 1], [0, 1, 2, 2]].tolist(),
        **({"depth_scale": scene.conventions.depth_scale} if scene.has_depth else {}),
        "unit": "metre" if scene.listing.metric else "unknown",
        "up": (scene.up.round(decimals=3) + 0.0).tolist(),
        "cameras_min": positions.amin(dim=0).tolist(),
        "cameras_max": positions.amax(dim=0).tolist(),
    }


def _list(path: Path, settings: SceneSettings) -> Listing:
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    zipped = path.suffix.lower() in archives.SUFFIXES and path.is_file()
    folder = archives.unzipped(path) if zipped else path
    for recognises, read in _LAYOUTS:
        if recognises(folder):
            return read(folder, settings)
    if zipped:
        raise InputError(f"{path} holds no scene at its top. Unzip it, and name the folder of images and poses.")
    if recording := path if path.suffix.lower() == ".sens" else next(iter(list_files(path, [".sens"])), None):
        raise InputError(
            f"{recording} is a raw ScanNet recording. Export its frames with ScanNet's SensReader: python reader.py "
            f"--filename {recording.name} --output_path . --export_depth_images --export_color_images --export_poses "
            "--export_intrinsics"
        )
    if not path.is_dir():
        raise InputError(f"{path} is a file, but a scene is a folder of images and poses. Name the folder.")
    inner = next((each for each in sorted(path.iterdir())[:50] if each.is_dir() and is_scene(each)), None)
    if inner:
        raise InputError(f"{path} is not a scene, but it holds some. Name one, such as {inner}.")
    files = folders.find_files(path)
    if images := len(files["colour"] or files["depth"]):
        raise InputError(
            f"{path} has {images} images but no poses. Add poses.txt or pose/ with a 4x4 camera-to-world matrix for "
            "each, or run COLMAP on the images and keep its sparse/ folder beside them."
        )
    raise InputError(
        f"{path} is not a scene. It needs color/ or depth/ with pose/ or poses.txt, and intrinsics.txt; or a ScanNet, "
        "7-Scenes, TUM RGB-D, COLMAP, transforms.json, Stray Scanner, Polycam or Record3D layout."
    )


def _usable(entries: list[Entry], settings: SceneSettings) -> tuple[list[Entry], Counter[str]]:
    def present(file: Path | None) -> Path | None:
        return file if file and file.is_file() and file.stat().st_size else None

    entries = [replace(e, color=present(e.color), depth=present(e.depth) if settings.depth else None) for e in entries]
    needs_depth = any(entry.depth for entry in entries)
    usable, skipped = [], Counter[str]()
    for entry in entries:
        if not needs_depth and not entry.color:
            skipped["no colour image"] += 1
        elif needs_depth and not entry.depth:
            skipped["no depth image"] += 1
        elif entry.pose is None:
            skipped["no pose"] += 1
        elif not np.isfinite(entry.pose).all() or not entry.pose[:3, :3].any():
            skipped["a lost pose"] += 1
        elif (pose := _rigid(entry.pose)) is None:
            skipped["a pose that is scaled or mirrored"] += 1
        else:
            depth_pose = (
                entry.depth_pose if entry.depth_pose is not None and np.isfinite(entry.depth_pose).all() else None
            )
            usable.append(replace(entry, pose=pose, depth_pose=depth_pose))
    return usable, skipped


def _rigid(pose: np.ndarray) -> np.ndarray | None:
    """The pose, if it is a rotation and a translation to within the rounding of a text file."""
    rotation = pose[:3, :3]
    rigid = np.abs(rotation @ rotation.T - np.eye(3)).max() < _RIGID_WITHIN and np.linalg.det(rotation) > 0
    return np.vstack([pose[:3], (0, 0, 0, 1)]) if rigid else None


def _with_lenses(entries: list[Entry], settings: SceneSettings, path: Path) -> list[Entry]:
    """Apply the settings, and settle which image size each lens is for."""
    color_size = _first_size(frame_files.color_size, (entry for entry in entries if entry.color))
    depth_size = _first_size(frame_files.depth_size, (entry for entry in entries if entry.depth))
    settled: dict[tuple[Lens | None, Lens | None], tuple[Lens, Lens | None]] = {}
    for key in dict.fromkeys((entry.lens, entry.depth_lens) for entry in entries):
        lens, depth_lens = key
        if settings.intrinsics:
            fx, fy, cx, cy = settings.intrinsics
            lens, depth_lens = replace(lens or Lens(fx, fy, cx, cy), fx=fx, fy=fy, cx=cx, cy=cy, size=None), None
        depth_lens = Lens(*settings.depth_intrinsics) if settings.depth_intrinsics else depth_lens
        if not (lens := lens or depth_lens):
            raise InputError(
                f"{path} has no camera intrinsics. Add intrinsics.txt with the 3x3 matrix, "
                "or give --intrinsics FX FY CX CY."
            )
        lens = lens if settings.distortion is None else replace(lens, distortion=settings.distortion, eighth_order=0.0)
        depth_lens = depth_lens and _sized(depth_lens, [depth_size, color_size], path)
        settled[key] = _sized(lens, [color_size, depth_size], path), depth_lens
    pairs = (settled[entry.lens, entry.depth_lens] for entry in entries)
    return [replace(entry, lens=a, depth_lens=b) for entry, (a, b) in zip(entries, pairs, strict=True)]


def _first_size(size_of: Callable[[Entry], Size], entries: Iterable[Entry]) -> Size | None:
    for entry in entries:
        with contextlib.suppress(InputError):  # A damaged image is reported when its frame is read.
            return size_of(entry)
    return None


def _sized(lens: Lens, sizes: list[Size | None], path: Path) -> Lens:
    """A lens without a stated size is for the image whose centre is nearest its principal point."""
    known = [size for size in sizes if size]
    if lens.size or not known:
        return lens
    centred = np.array([2 * lens.cx + 1, 2 * lens.cy + 1]).clip(min=1)
    size = min(known, key=lambda size: np.abs(np.log(centred / size)).sum())
    if np.abs(np.log(centred / size)).min() > 0.35:
        _log.warning(
            "The principal point of %s, (%g, %g), is far from the centre of its %dx%d images. If they were resized, "
            "give --intrinsics FX FY CX CY for this size.",
            *(path, lens.cx, lens.cy, *size),
        )
    return replace(lens, size=size)
