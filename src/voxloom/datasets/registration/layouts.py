"""Recognising a registration dataset from its path."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from voxloom.datasets.labelled import Scan
from voxloom.datasets.registration.nuscenes import open_nuscenes_pairs
from voxloom.datasets.registration.places import (
    PairData,
    Place,
    Points,
    Split,
    split_drives,
    sweep_fingerprint,
    valid_points,
)
from voxloom.datasets.segmentation import nuscenes, semantickitti
from voxloom.datasets.simulated import streets
from voxloom.datasets.simulated.street_pairs import street_view, viewpoint
from voxloom.datasets.sources import simulated_count
from voxloom.errors import InputError
from voxloom.io.files import list_files
from voxloom.io.text.poses import has_lidar_poses, read_lidar_poses

_MOVABLE = ("car", "truck", "other-vehicle", "person", "bicyclist", "motorcyclist")
_VIEWPOINTS = (-10.0, -4.0, 4.5, 10.5)
"""Metres along a simulated street."""
_OTHER_NAMES = {
    "car": "vehicle",
    "road": "driveable",
    "building": "manmade",
    "fence": "manmade",
    "pole": "manmade",
    "trunk": "vegetation",
}
"""What nuScenes calls the simulator's classes."""


def open_pairs(data: str, split: Split) -> PairData:
    """SemanticKITTI or nuScenes at a path; or, for `simulated` and `simulated:N`, generated streets."""
    if count := simulated_count(data, 64):
        return _simulated(count)
    path = Path(data)
    if semantickitti.find_sequences(path):
        return _semantickitti(path, split)
    if nuscenes.find_tables(path):
        return open_nuscenes_pairs(path, split)
    raise InputError(
        f"{path} is laid out as neither SemanticKITTI nor nuScenes. Put your own scans in sequences/NN/velodyne "
        "and their labels in sequences/NN/labels."
    )


def _read(scan: Scan) -> Points:
    return valid_points(scan.read())


def _street_classes(names: tuple[str, ...]) -> tuple[tuple[str, ...], tuple[bool, ...]]:
    return ("unlabelled", *names), (False, *(name in _MOVABLE for name in names))


def _semantickitti(path: Path, split: Split) -> PairData:
    data = semantickitti.open_semantickitti(path)
    scans = {scan.name: scan for scan in (*data.train, *data.validation)}
    held = {scan.name for scan in data.validation}
    drives = []
    for sequence in semantickitti.find_sequences(path):
        sweeps = _sweeps(sequence, scans)
        cuts = len(sweeps) * 7 // 10, len(sweeps) * 8 // 10
        drives.append((sweeps, cuts if split == "paper" else any(sweep.name in held for sweep in sweeps)))
    return PairData(data.name, *_street_classes(data.classes.names), 16_000, 102.0, *split_drives(drives))


def _sweeps(sequence: Path, labelled: Mapping[str, Scan]) -> list[Place]:
    files = {f"{sequence.resolve().name}/{file.stem}": file for file in list_files(sequence / "velodyne", [".bin"])}
    names = [name for name in files if name in labelled]
    poses = read_lidar_poses(sequence) if names and has_lidar_poses(sequence) else np.empty((0, 4, 4))
    sweeps = []
    for name in names:
        frame = int(files[name].stem) if files[name].stem.isdecimal() else -1
        pose = poses[frame] if 0 <= frame < len(poses) else None
        sweeps.append(Place(name, partial(_read, labelled[name]), sweep_fingerprint(files[name]), frame, pose))
    return sweeps


def _simulated(count: int) -> PairData:
    data = streets.simulated_streets(count)
    classes, movable = _street_classes(data.classes.names)
    train, held = (
        [Place(scan.name, partial(_read, scan), scan.name, views=_views(scan.name, classes)) for scan in scans]
        for scans in (data.train, data.validation)
    )
    return PairData(data.name, classes, movable, 8000, 80.0, train, held, held)


def simulated_places(count: int, classes: Sequence[str]) -> list[Place]:
    """Training streets, each seen from far-apart viewpoints, and labelled with another dataset's classes."""
    views = [_views(scan.name, classes) for scan in streets.simulated_streets(count).train]
    return [replace(each[0], views=each) for each in views]


def _views(street: str, classes: Sequence[str]) -> tuple[Place, ...]:
    seed, views = int(street.split()[-1]), []
    for frame, along in enumerate(_VIEWPOINTS):
        name = f"{street} at {along:g} m"
        views.append(Place(name, partial(_read_view, seed, along, classes), name, frame, viewpoint(seed, along)))
    return tuple(views)


def _read_view(seed: int, along: float, classes: Sequence[str]) -> Points:
    names = [name if name in classes else _OTHER_NAMES[name] for name in streets.CLASSES.names]
    scan = valid_points(street_view(seed, along))
    return scan._replace(labels=np.array([0, *map(classes.index, names)])[scan.labels])
