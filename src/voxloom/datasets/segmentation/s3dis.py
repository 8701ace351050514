"""S3DIS (Armeni et al., 2016), with its 13 classes and one area held out."""

import contextlib
import functools
import logging
import re
from pathlib import Path

import numpy as np

from voxloom.datasets.labelled import Classes, LabelledCloud, Scan, SegmentationData
from voxloom.errors import InputError, suggest
from voxloom.geometry.cloud import PointCloud
from voxloom.io.files import list_files, natural_key
from voxloom.io.text.numbers import open_text

_log = logging.getLogger(__name__)

_COLORS = {
    "ceiling": (160, 215, 100),
    "floor": (70, 130, 240),
    "wall": (90, 220, 235),
    "beam": (250, 220, 60),
    "column": (250, 60, 190),
    "window": (140, 120, 250),
    "door": (240, 190, 60),
    "chair": (240, 40, 50),
    "table": (150, 110, 170),
    "bookcase": (40, 150, 60),
    "sofa": (240, 125, 55),
    "board": (215, 140, 160),
    "clutter": (130, 130, 130),
}
CLASSES = Classes(tuple(_COLORS), tuple(range(len(_COLORS))), tuple(_COLORS.values()))

_ROW = re.compile(r"\s*(?:[-+]?[0-9]+(?:\.[0-9]*)?(?:[eE][-+]?[0-9]+)?(?:\s+|$)){6}")


def find_rooms(path: Path) -> list[Path]:
    """The room folders at or under `path`: it may be the download, the folder of areas, one area or one room."""
    for pattern in ("", "[!.]*/", "Area_*/[!.]*/", "Stanford3dDataset*/Area_*/[!.]*/"):
        found = [each.parent for each in path.glob(f"{pattern}Annotations")]
        if rooms := [room for room in found if room.resolve().parent.name.startswith("Area_")]:
            return sorted(rooms, key=natural_key)
    return []


def open_s3dis(path: Path, held_out: int = 5) -> SegmentationData:
    """A scan for each room. Its fingerprint is its area's, so that a model is never scored on an area that it saw."""
    train: list[Scan] = []
    validation: list[Scan] = []
    for room in find_rooms(path):
        objects = [(file, _label(file)) for file in list_files(room / "Annotations", [".txt"])]
        if not objects:
            raise InputError(f"{room / 'Annotations'} has no .txt files. Extract the dataset again.")
        area = room.resolve().parent.name
        scan = Scan(f"{area}/{room.resolve().name}", functools.partial(_read_room, room, objects), area)
        (validation if area == f"Area_{held_out}" else train).append(scan)
    return SegmentationData("S3DIS", CLASSES, train, validation, indoor=True, voxel_size=0.05)


def _label(file: Path) -> int:
    name = file.stem.partition("_")[0].lower().replace("stairs", "clutter")
    if name not in CLASSES.names:
        raise InputError(f"{file} is not named for a class of S3DIS. {suggest(name, CLASSES.names)}")
    return CLASSES.names.index(name)


def _read_room(room: Path, objects: list[tuple[Path, int]]) -> LabelledCloud:
    parts = [_read_object(file) for file, _ in objects]
    rows = np.concatenate(parts)
    cloud = PointCloud(rows[:, :3], rows[:, 3:] / 255, metadata={"source": str(room), "zero_is_missing": False})
    return LabelledCloud(cloud, np.repeat(np.array([label for _, label in objects], np.int64), list(map(len, parts))))


def _read_object(file: Path) -> np.ndarray:
    """Rows of x y z r g b. The published files have a stray character or two, whose rows are skipped."""
    with open_text(file) as text:
        lines = [line for line in text if not line.isspace()]
    with contextlib.suppress(ValueError):
        if lines and (rows := np.loadtxt(lines, ndmin=2, comments=None)).shape[1] == 6:
            return rows
    good = [line for line in lines if _ROW.fullmatch(line)]
    if len(lines) - len(good) > max(1, len(lines) // 100):
        raise InputError(f"{file} has {len(lines) - len(good)} rows that are not x y z r g b. Extract it again.")
    if len(good) < len(lines):
        _log.warning("%s: skipped %d malformed rows.", file, len(lines) - len(good))
    return np.loadtxt(good, ndmin=2).reshape(-1, 6) if good else np.empty((0, 6))
