"""Folders with a file for each frame: ScanNet exports, 7-Scenes and 3DMatch, and plain ones under the usual names."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from voxloom.errors import InputError
from voxloom.io.files import child, list_files, natural_key
from voxloom.io.images import DEPTH_SUFFIXES, IMAGE_SUFFIXES
from voxloom.io.scenes.intrinsics import read_key_values, read_lenses, stated_depth_scale
from voxloom.io.scenes.lens import Lens
from voxloom.io.scenes.listing import Entry, Listing
from voxloom.io.scenes.pairing import key_of, pair_files, rows_of
from voxloom.io.scenes.pose_files import read_poses
from voxloom.io.scenes.settings import SceneSettings

_TABLES = (".txt", ".csv", ".npy")
_FOLDERS = {
    "colour": (("color", "colour", "rgb", "images", "image", "colors", "imgs", "img", "frames"), IMAGE_SUFFIXES),
    "depth": (("depth", "depths", "depth_images", "depth_maps", "depthmaps"), DEPTH_SUFFIXES),
    "pose": (("pose", "poses", "extrinsics"), _TABLES),
    "label": (("label", "labels", "label-filt", "semantic", "semantics"), (".png", ".tif", ".tiff")),
}
_TRAJECTORIES = ("poses", "pose", "traj", "trajectory", "camera_poses", "extrinsics", "groundtruth")
_POSE_FILES = [f"{stem}{suffix}" for stem in _TRAJECTORIES for suffix in (*_TABLES, ".log")]
_LENSES = (
    "intrinsics",
    "intrinsic",
    "K",
    "camera-intrinsics",
    "camera_intrinsics",
    "camera_intrinsic",
    "cam_K",
    "camera_matrix",
    "calibration",
    "camera",
    "cam_params",
)
_SCANNET_INFO = "_info.txt"
"""What ScanNet's C++ exporter writes beside the frames."""
_SEVEN_SCENES = (585.0, 585.0, 320.0, 240.0)


def has_frames(folder: Path) -> bool:
    """Whether a folder holds images, and poses for them."""
    groups = find_files(folder)
    return bool((groups["colour"] or groups["depth"]) and (groups["pose"] or child(folder, *_POSE_FILES)))


def find_files(folder: Path) -> dict[str, list[Path]]:
    """Each kind's files: from its own subfolder, or else from among loose ones, by their names."""
    places = [child(folder, "results") or folder, *(sorted(folder.glob("seq-*/"), key=natural_key)[:1])]
    loose = next((files for place in places[::-1] if (files := _sort_loose(place))["pose"]), None)
    loose = loose or _sort_loose(places[0])
    groups = {}
    for kind, (names, suffixes) in _FOLDERS.items():
        held = (list_files(place, suffixes) for name in names if (place := child(folder, name)))
        groups[kind] = next((files for files in held if files), loose[kind])
    return groups


def _sort_loose(folder: Path) -> dict[str, list[Path]]:
    groups: dict[str, list[Path]] = {kind: [] for kind in _FOLDERS}
    for path in list_files(folder, (*IMAGE_SUFFIXES, *DEPTH_SUFFIXES, *_TABLES)):
        name = path.name.lower()
        kind = next((kind for kind in ("depth", "pose", "label") if kind in name), "colour")
        if name.endswith(_FOLDERS[kind][1]) and (kind == "colour" or any(map(str.isdecimal, name))):
            groups[kind].append(path)
    return groups


def list_folder(folder: Path, settings: SceneSettings) -> Listing:
    groups = find_files(folder)
    if len(sequences := sorted(folder.glob("seq-*/"), key=natural_key)) > 1:
        raise InputError(
            f"{folder} has {len(sequences)} sequences, whose poses need not share a frame. Name one, as {sequences[0]}."
        )
    layout = "7-Scenes" if any(path.name.endswith(".pose.txt") for path in groups["pose"][:1]) else "plain folder"
    keys, files = pair_files(groups, folder)
    poses = {key: _one_pose(path, settings) for key, path in files.get("pose", {}).items()}
    poses = poses or _listed_poses(folder, keys, settings)
    lens, depth_lens = find_lenses(folder, settings)
    if layout == "7-Scenes" and lens is None and folder.resolve().name.startswith("seq-"):
        lens, depth_lens = find_lenses(folder.resolve().parent, settings)
    if layout == "7-Scenes" and lens and not depth_lens and (lens.fx, lens.fy, lens.cx, lens.cy) == _SEVEN_SCENES:
        # That dataset states its depth camera, and leaves its wider colour camera unregistered.
        lens, depth_lens = replace(lens, fx=525.0, fy=525.0), lens
    own_lenses = {key_of(path): path for path in list_files(child(folder, "intrinsics") or folder / "?", _TABLES[:2])}
    entries = []
    for key in sorted({*keys, *poses}, key=natural_key):
        color, depth, labels = (files.get(kind, {}).get(key) for kind in ("colour", "depth", "label"))
        name = (color or depth or Path(key)).name
        own = read_lenses(own_lenses[key]) if key in own_lenses else {}
        cameras = own.get("color") or own.get("depth") or lens, own.get("depth", depth_lens)
        entries.append(Entry(name, poses.get(key), cameras[0], color, depth, labels, cameras[1]))
    scale = stated_depth_scale(folder) if groups["depth"] and settings.depth and not settings.depth_scale else None
    if _scannet_notes(folder) or child(folder / "intrinsic", "intrinsic_color.txt") or child(folder, _SCANNET_INFO):
        return Listing("ScanNet", entries, scale, up="+z" if folder.resolve().name.startswith("scene0") else None)
    return Listing(layout, entries, scale)


def _one_pose(path: Path, settings: SceneSettings) -> np.ndarray | None:
    poses = read_poses(path, settings).matrices
    if len(poses) > 1:
        raise InputError(f"{path} holds {len(poses)} poses, where a frame has one. Write one 4x4 matrix.")
    return poses[0] if poses else None


def _listed_poses(folder: Path, keys: list[str], settings: SceneSettings) -> dict[str, np.ndarray | None]:
    file = child(folder, *_POSE_FILES)
    assert file is not None
    poses = read_poses(file, settings)
    rows = [key_of(Path(name)) for name in poses.images] or rows_of(keys, len(poses.matrices), folder, file)
    if len(set(rows)) < len(rows):
        raise InputError(f"{file} has two poses for one image. Keep one line for each.")
    return dict(zip(rows, poses.matrices, strict=True))


def find_lenses(folder: Path, settings: SceneSettings) -> tuple[Lens | None, Lens | None]:
    """The intrinsics of the colour camera, or of both, and those of the depth camera where it has its own."""

    def read(*kinds: str) -> dict[str, Lens]:
        stems = [form.format(stem, kind) for kind in kinds for stem in _LENSES for form in ("{}_{}", "{1}_{0}")]
        names = [f"{stem}{suffix}" for stem in stems or _LENSES for suffix in (".txt", ".json", ".csv")]
        names += [] if kinds else [_SCANNET_INFO]
        paths = (child(place, *names) for place in (folder / "intrinsic", folder / "intrinsics", folder))
        try:
            return next((read_lenses(path) for path in paths if path), {})
        except InputError:
            if settings.intrinsics:  # The flag settles whatever the file leaves in doubt.
                return {}
            raise

    notes, of_color, of_depth = _scannet_notes(folder), read("color", "colour", "rgb"), read("depth")
    both = {} if of_color else read()
    lenses = {"color": of_color.get("color") or both.get("color")}
    lenses["depth"] = of_depth.get("depth") or of_depth.get("color") or of_color.get("depth") or both.get("depth")
    for kind, lens in lenses.items():
        values = [notes[key] for name in ("fx", "fy", "mx", "my") if (key := f"{name}_{kind}") in notes]
        lens = lens or (Lens(values[0], values[1], values[2], values[3]) if len(values) == 4 else None)
        size = int(notes.get(f"{kind}width", 0)), int(notes.get(f"{kind}height", 0))
        stated = lens and min(size) > 0 and abs(2 * lens.cx / size[0] - 1) < 0.2
        lenses[kind] = replace(lens, size=size) if lens and stated else lens
    return lenses["color"] or lenses["depth"], lenses["depth"]


def _scannet_notes(folder: Path) -> dict[str, float]:
    path = child(folder, f"{folder.resolve().name}.txt") or min(folder.glob("scene*.txt"), default=None)
    notes = read_key_values(path) if path else {}
    return notes if "fx_color" in notes else {}
