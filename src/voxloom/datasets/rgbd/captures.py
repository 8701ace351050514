"""Collections of posed RGB-D scenes: simulated rooms, ScanNet, or folders of your own."""

import functools
import hashlib
import logging
import zlib
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from voxloom.config import require
from voxloom.datasets.class_list import CLASSES_FILE, read_class_list
from voxloom.datasets.labelled import Classes
from voxloom.datasets.rgbd import scannet
from voxloom.datasets.simulated import furniture
from voxloom.datasets.simulated.rooms import UNSEEN_SEED, VALIDATION_SEED, Room
from voxloom.datasets.simulated.varied_rooms import VariedRoom
from voxloom.datasets.sources import TEST_FOLDERS, TRAINING_FOLDERS, VALIDATION_FOLDERS, is_held_out, simulated_count
from voxloom.errors import InputError
from voxloom.geometry.arrays import spread
from voxloom.geometry.frame import Frame
from voxloom.geometry.mesh import Mesh
from voxloom.io.files import child, file_digest, list_files, natural_key, subfolders
from voxloom.io.images import read_label_image
from voxloom.io.palette import distinct_colors
from voxloom.io.scenes import archives
from voxloom.io.scenes.read import is_scene, read_scene
from voxloom.io.scenes.scene import Scene

_log = logging.getLogger(__name__)

Rooms = Literal["plain", "varied"]
NO_CLASSES = Classes((), (), ())
_SIMULATED_ROOMS, _VALIDATION_ROOMS, _UNSEEN_ROOMS = 64, 4, 8
_HELD_OUT_EVERY = 5
_MARKS, _MARKED_BYTES = 64, 16384
_FEWEST_TELLING_BYTES = 128
"""After compression. A blank frame, or a blank part of one, could be from any scene."""


def _no_mesh() -> None:
    return None


@dataclass(frozen=True)
class Capture:
    """A scene that has not been opened yet."""

    name: str
    open: Callable[[], Sequence[Frame]]
    fingerprint: str
    """Identifies it under any name, so that a model is never scored on what it trained on."""
    reference: Callable[[], Mesh | None] = _no_mesh
    """Its own true mesh, where the dataset has them. Its labels then replace those of the frames."""
    marks: tuple[str, ...] = ()
    """Digests of a few of its frames, which a copy that is cut, thinned or under another root still shares."""
    all_marks: frozenset[str] = frozenset()
    """The marks of all its frames."""
    content: str = ""
    """Changes with its labels."""

    def is_among(self, seen: Set[str]) -> bool:
        """Whether a model with these fingerprints has trained on any of it."""
        scannet_names = f"scannet-{self.name}", _scannet_place(self.name)  # It may be a copy of one of ScanNet's.
        return not seen.isdisjoint([self.fingerprint, *self.all_marks, *scannet_names])


@dataclass(frozen=True)
class CaptureData:
    name: str
    classes: Classes
    train: Sequence[Capture]
    validation: Sequence[Capture]
    test: Sequence[Capture]
    """What `evaluate` may score, less whatever the model trained on."""


def open_captures(data: str, rooms: Rooms = "plain", **scene_settings: Any) -> CaptureData:
    """A collection of scenes.

    Args:
        data: `simulated`, `simulated:ROOMS`, ScanNet's root, a scene, or a folder of scenes or of splits.
        rooms: Which simulator makes them.
        scene_settings: What `read_scene` takes, for scenes of your own. None stands for no setting.
    """
    given = {name: value for name, value in scene_settings.items() if value is not None}
    count = simulated_count(data, _SIMULATED_ROOMS)
    require(
        count is None or not given,
        f"Simulated rooms need no --{next(iter(given), '').replace('_', '-')}. Leave it out.",
    )
    if count is not None:
        return _simulated(count, rooms)
    root = Path(data)
    if root.name in ("scans", "scans_test") and scannet.is_scannet(root.parent):
        root = root.parent
    if scannet.is_scannet(root):
        train, validation, test = (
            [_scannet(folder, given) for folder in scannet.split(root, name)] for name in ("train", "val", "test")
        )
        # Only the validation scenes have labels, so they are scored unless the test scenes are named or alone.
        test = test if Path(data).name == "scans_test" or not validation else validation
        return CaptureData("ScanNet", scannet.CLASSES, train, validation, test)
    groups = [_read_scenes(paths, given) for paths in _splits(root)]
    train, validation, test = (_captures_of(scenes) for scenes in groups)
    classes = _own_classes(root, [scene for scenes in groups for scene in scenes])
    test, validation = test or validation or train, validation or train[:0:-_HELD_OUT_EVERY]
    train = [capture for capture in train if capture not in validation]
    seen = {mark for capture in train for mark in (capture.fingerprint, *capture.all_marks)}
    validation = [capture for capture in validation if seen.isdisjoint([capture.fingerprint, *capture.all_marks])]
    return CaptureData(root.resolve().name, classes, train, validation, test)


def _simulated(count: int, kind: Rooms) -> CaptureData:
    require(count < VALIDATION_SEED, f"There are fewer than {VALIDATION_SEED} simulated rooms. Ask for fewer.")
    prefix = "room-1" if kind == "plain" else "varied-room-1"

    def rooms(first: int, number: int) -> list[Capture]:
        seeds = range(first, first + min(number, count))
        return [Capture(f"room {i}", functools.partial(_rendered, kind, i), f"{prefix}-{i}") for i in seeds]

    splits = rooms(0, count), rooms(VALIDATION_SEED, _VALIDATION_ROOMS), rooms(UNSEEN_SEED, _UNSEEN_ROOMS)
    return CaptureData("simulated rooms", furniture.CLASSES, *splits)


def _rendered(kind: Rooms, seed: int) -> Sequence[Frame]:
    return list(Room(seed)) if kind == "plain" else VariedRoom(seed)


def _scannet(folder: Path, settings: dict[str, Any]) -> Capture:
    reference = functools.partial(scannet.reference_mesh, folder)
    opened = functools.partial(_open_scannet, folder, **settings)
    return Capture(folder.name, opened, f"scannet-{folder.name}", reference, (_scannet_place(folder.name),))


def _scannet_place(name: str) -> str:
    """Scans of one place differ in their last number."""
    return f"scannet-{name.partition('_')[0]}"


@functools.lru_cache(maxsize=64)
def _open_scannet(folder: Path, **settings: Any) -> Scene:
    scene = read_scene(
        folder, **{"up": "z", "depth_scale": 1000, "axes": "opencv", "poses": "camera-to-world"} | settings
    )
    return scene.with_color().without_labels()  # Its label images hold raw ids, and are projections of the mesh's.


def _splits(root: Path) -> list[list[Path]]:
    """Training, validation and test scenes. Without a training folder, all that is not held out trains."""
    parts = [_split(root, names) for names in (TRAINING_FOLDERS, VALIDATION_FOLDERS, TEST_FOLDERS)]
    if is_scene(root) or not any(parts):
        return [_scenes_under(root) or [root], [], []]
    train, validation, test = ((_scenes_under(part) or [part]) if part else [] for part in parts)
    train = train or [path for path in _scenes_under(root) if not is_held_out(_unzipped_name(path))]
    return [train, validation, test]


def _split(root: Path, names: Sequence[str]) -> Path | None:
    zipped = (path for path in list_files(root, archives.SUFFIXES) if path.stem.lower() in names and is_scene(path))
    return child(root, *names) or next(zipped, None)


def _unzipped_name(path: Path) -> Path:
    return path.with_suffix("") if path.is_file() else path


def _scenes_under(root: Path) -> list[Path]:
    """Folders and files. Every `.r3d` counts, so that a damaged one is reported when it is read."""
    if not root.is_dir() or is_scene(root):
        return []
    paths = sorted([*subfolders(root), *list_files(root, (*archives.SUFFIXES, ".json"))], key=natural_key)
    scenes = [path for path in paths if is_scene(path) or (path.suffix.lower() == ".r3d" and path.is_file())]
    for path in list_files(root, archives.SUFFIXES):
        if path not in scenes and not path.with_suffix("").is_dir():
            _log.warning("%s is left out: it is damaged, or is not a phone's capture. Unzip it to use it.", path)
    return scenes


def _read_scenes(paths: list[Path], settings: dict[str, Any]) -> list[Scene]:
    scenes = [read_scene(path, **settings) for path in paths]
    for scene in scenes:
        if not (scene.has_color and scene.has_depth):
            lacking = "depth" if scene.has_color else "colour"
            raise InputError(
                f"{scene.path} has no {lacking} images. Training and scoring need both: give RGB-D scenes."
            )
    return [scene.with_color() for scene in scenes]


def _captures_of(scenes: list[Scene]) -> list[Capture]:
    """An archive that lies beside its unzipped copy counts once."""
    pairs = [(scene.path.is_dir(), capture_of(scene)) for scene in scenes]
    unzipped = {capture.fingerprint for is_folder, capture in pairs if is_folder}
    return [capture for is_folder, capture in pairs if is_folder or capture.fingerprint not in unzipped]


def capture_of(scene: Scene) -> Capture:
    """A scene with depth, and what it is recognised by."""
    digest = hashlib.sha256(np.array([entry.pose for entry in scene.entries]).tobytes())
    digest.update(scene.entries[0].depth.read_bytes() if scene.entries[0].depth else b"")
    marks = [mark for entry in scene.entries if entry.depth and (mark := _mark(entry.depth))]
    labels = "".join(file_digest(entry.labels) for entry in scene.entries if entry.labels)
    return Capture(
        scene.path.resolve().name,
        scene.with_color,
        digest.hexdigest()[:24],
        marks=tuple(marks[index] for index in spread(len(marks), _MARKS)),
        all_marks=frozenset(marks),
        content=hashlib.sha256(labels.encode()).hexdigest(),
    )


def _mark(depth_image: Path) -> str | None:
    """From the file's size and some bytes in its middle, so that little is read. None if those tell nothing."""
    size = depth_image.stat().st_size
    with depth_image.open("rb") as file:
        file.seek(size // 2)
        middle = file.read(_MARKED_BYTES)
    if len(zlib.compress(middle, 1)) < _FEWEST_TELLING_BYTES:
        return None
    return hashlib.sha256(str(size).encode() + middle).hexdigest()[:12]


def _own_classes(root: Path, scenes: list[Scene]) -> Classes:
    """Classes are named by classes.txt, or else by the numbers that some frames use."""
    images = [[entry.labels for entry in scene.entries if entry.labels] for scene in scenes]
    if not any(images):
        return NO_CLASSES
    if file := child(root, CLASSES_FILE) or child(scenes[0].path, CLASSES_FILE):
        named = {entry.number: entry.name for entry in read_class_list(file, 0)}
        require(max(named, default=0) < 2**15, f"{file} numbers a class beyond 32767. Use smaller numbers.")
    else:
        used = (np.unique(read_label_image(path)) for paths in images for path in paths[:: 1 + len(paths) // 8])
        named = {int(value): str(value) for values in used for value in values if value not in (255, 65535)}
    names = tuple(named.get(number, str(number)) for number in range(max(named, default=-1) + 1))
    return Classes(names, tuple(range(len(names))), distinct_colors(len(names)))
