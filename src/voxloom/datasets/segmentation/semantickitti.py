"""SemanticKITTI (Behley et al., 2019), with its official split and label map."""

import functools
from pathlib import Path

from voxloom.datasets.labelled import Classes, LabelledCloud, Scan, SegmentationData, label_table
from voxloom.datasets.segmentation.own_labels import refuse_predictions
from voxloom.datasets.segmentation.poses import find_pose
from voxloom.errors import InputError
from voxloom.io.files import list_files
from voxloom.io.formats.lidar_bin import read_labels
from voxloom.io.points import read_points

# Each class's raw ids, the benchmark's own first, and its colour.
_TABLE = {
    "car": ((10, 252), (70, 130, 240)),
    "bicycle": ((11,), (90, 220, 235)),
    "motorcycle": ((15,), (30, 60, 150)),
    "truck": ((18, 258), (100, 50, 190)),
    "other-vehicle": ((20, 13, 16, 256, 257, 259), (140, 120, 250)),
    "person": ((30, 254), (240, 40, 50)),
    "bicyclist": ((31, 253), (250, 60, 190)),
    "motorcyclist": ((32, 255), (150, 30, 90)),
    "road": ((40, 60), (150, 110, 170)),
    "parking": ((44,), (245, 170, 235)),
    "sidewalk": ((48,), (215, 140, 160)),
    "other-ground": ((49,), (170, 30, 80)),
    "building": ((50,), (240, 190, 60)),
    "fence": ((51,), (240, 125, 55)),
    "vegetation": ((70,), (40, 150, 60)),
    "trunk": ((71,), (135, 75, 25)),
    "terrain": ((72,), (160, 215, 100)),
    "pole": ((80,), (40, 190, 190)),
    "traffic-sign": ((81,), (200, 20, 20)),
}
CLASSES = Classes(tuple(_TABLE), tuple(ids[0] for ids, _ in _TABLE.values()), tuple(rgb for _, rgb in _TABLE.values()))

VALIDATION, FIRST_TEST = 8, 11
_LABEL_OF_ID = label_table([ids for ids, _ in _TABLE.values()], 2**16)


def find_sequences(path: Path) -> list[Path]:
    """The sequence folders at or under `path`: it may be the download, its `sequences` folder, or one sequence."""
    if (path / "velodyne").is_dir():
        return [path]
    for folder in (path / "sequences", path / "dataset" / "sequences", path):
        found = sorted(each.parent for each in folder.glob("[!.]*/velodyne"))
        if found:
            return found
    return []


def read_scan(path: Path) -> LabelledCloud:
    """A `velodyne/*.bin` scan, with its labels from `labels/`."""
    cloud = read_points(path)
    refuse_predictions(_label_path(path))
    ids, _ = read_labels(_label_path(path), cloud)
    return LabelledCloud(cloud, _LABEL_OF_ID[ids])


def _label_path(scan: Path) -> Path:
    return scan.parent.parent / "labels" / f"{scan.stem}.label"


def open_semantickitti(path: Path) -> SegmentationData:
    """Sequence 08 validates and the other labelled ones train. Sequences from 11 on have no public labels."""
    train: list[Scan] = []
    validation: list[Scan] = []
    for sequence in find_sequences(path):
        name = sequence.resolve().name
        number = int(name) if name.isdecimal() else 0
        if number >= FIRST_TEST and not (sequence / "labels").is_dir():
            continue
        for scan in list_files(sequence / "velodyne", [".bin"]):
            _check_sizes(scan)
            read, pose = functools.partial(read_scan, scan), functools.partial(find_pose, scan)
            source = Scan(f"{name}/{scan.stem}", read, pose=pose)
            (validation if number == VALIDATION else train).append(source)
    return SegmentationData("SemanticKITTI", CLASSES, train, validation, sensor_frame=True, voxel_size=0.05)


def _check_sizes(scan: Path) -> None:
    """Find a cut or unlabelled scan now, not hours into training."""
    labels = _label_path(scan)
    if not labels.exists():
        raise InputError(f"{scan} has no labels: {labels} does not exist. Add that file, or remove the scan.")
    if not scan.exists() or scan.stat().st_size != 4 * labels.stat().st_size or labels.stat().st_size % 4:
        read_scan(scan)
