"""What the servers of SemanticKITTI, nuScenes lidarseg and ScanNet expect: which scans, under which names, and how."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from voxloom.datasets.labelled import Classes
from voxloom.datasets.rgbd import scannet
from voxloom.datasets.segmentation import nuscenes, semantickitti
from voxloom.datasets.segmentation.scannet import MESH
from voxloom.errors import InputError
from voxloom.io.files import list_files
from voxloom.io.points import list_clouds
from voxloom.io.text.json_file import read_json

Split = Literal["test", "val"]

_CLASSES = {"SemanticKITTI": semantickitti.CLASSES, "nuScenes": nuscenes.CLASSES, "ScanNet": scannet.CLASSES}
_TEST_SEQUENCES = range(semantickitti.FIRST_TEST, 22)
_MODALITIES = {"use_camera": False, "use_lidar": True, "use_radar": False, "use_map": False, "use_external": False}


@dataclass(frozen=True)
class Submission:
    benchmark: str
    split: str
    names: dict[Path, str]
    """For each scan, the path of its labels in the archive."""
    texts: dict[str, str] = field(default_factory=dict)
    """Further files."""
    columns: tuple[str, ...] | None = None
    missing: tuple[str, ...] = ()
    """Sequences or scenes of the split that were not downloaded."""


def find_submission(path: Path, split: Split | None = None) -> Submission | None:
    """That of a dataset's split: by default the test split if it is there, and otherwise the validation split.

    Unless a split is named, a path that is no whole dataset, such as one sequence, has none.
    """
    if split is None and semantickitti.find_sequences(path) and ((path / "velodyne").is_dir() or list_clouds(path)):
        return None
    candidates = [find(path, each) for each in ([split] if split else ["test", "val"]) for find in _FINDERS]
    known = [each for each in candidates if each]
    if found := next((each for each in known if each.names), None):
        return found
    if known:
        raise InputError(
            f"{path} is {known[0].benchmark}, but has no scans of its {split or 'test or val'} split. Download them, "
            "or name a folder of scans."
        )
    if split:
        raise InputError(f"{path} is not SemanticKITTI, nuScenes or ScanNet. Name its root, or leave out --split.")
    return None


def _semantickitti(path: Path, split: str) -> Submission | None:
    sequences, names = semantickitti.find_sequences(path), dict[Path, str]()
    for sequence in sequences:
        name = sequence.resolve().name
        number = int(name) if name.isdecimal() else 0
        if (number >= semantickitti.FIRST_TEST) if split == "test" else (number == semantickitti.VALIDATION):
            scans = list_files(sequence / "velodyne", [".bin"])
            names |= {scan: f"sequences/{number:02d}/predictions/{scan.stem}.label" for scan in scans}
    wanted = {f"{number}" for number in _TEST_SEQUENCES if split == "test"}
    missing = sorted(wanted - {name.split("/")[1] for name in names.values()})
    return Submission("SemanticKITTI", split, names, missing=tuple(missing)) if sequences else None


def _nuscenes(path: Path, split: str) -> Submission | None:
    labelled = nuscenes.find_tables(path)
    test = path if path.name == "v1.0-test" else path / "v1.0-test"
    if labelled is None and not test.is_dir():
        return None
    tables = test if split == "test" else labelled
    if tables is None or not (tables / "sample_data.json").exists():
        return Submission("nuScenes", split, {})
    try:
        sweeps = _key_sweeps(tables, None if split == "test" else nuscenes.validation_scenes(tables.name))
    except (KeyError, TypeError) as error:
        raise nuscenes.mismatched(tables, error) from None
    split = "mini_val" if tables.name == "v1.0-mini" else split
    names = {scan: f"lidarseg/{split}/{token}_lidarseg.bin" for token, scan in sweeps.items()}
    texts = {f"{split}/submission.json": json.dumps({"meta": _MODALITIES}, indent=2)}
    return Submission("nuScenes", split, names if any(map(Path.exists, names)) else {}, texts, nuscenes.COLUMNS)


def _key_sweeps(tables: Path, wanted_scenes: set[str] | None) -> dict[str, Path]:
    """The LiDAR files of the key frames, by token."""
    rows = read_json(tables / "sample_data.json", lambda row: row if "samples/LIDAR_TOP" in row["filename"] else None)
    samples, scenes = nuscenes.table_rows(tables, "sample"), nuscenes.table_rows(tables, "scene")
    return {
        row["token"]: tables.parent / row["filename"]
        for row in filter(None, rows)
        if wanted_scenes is None or scenes[samples[row["sample_token"]]["scene_token"]]["name"] in wanted_scenes
    }


def _scannet(path: Path, split: str) -> Submission | None:
    if not scannet.is_scannet(path):
        return None
    names = {folder / f"{folder.name}{MESH}": f"{folder.name}.txt" for folder in scannet.split(path, split)}
    missing = sorted({*(scannet.listed(path, split) or ())} - {scan.parent.name for scan in names})
    return Submission("ScanNet", split, names, missing=tuple(missing))


_FINDERS = (_semantickitti, _nuscenes, _scannet)


def benchmark_labels(benchmark: str, classes: Classes) -> np.ndarray:
    """The benchmark's label for each of a model's."""
    names = _CLASSES[benchmark].names
    if unknown := [name for name in classes.names if name not in names]:
        raise InputError(
            f"{benchmark} has no class {', '.join(unknown[:5])}, which this model gives. Use a model that was trained "
            "on it, or name a folder of its scans to get ordinary outputs."
        )
    return np.array([names.index(name) for name in classes.names])


def encode_labels(benchmark: str, classes: Classes, labels: np.ndarray) -> bytes:
    """One scan's file, from a model's (N,) labels. The servers want a class at every point: -1 gets the commonest."""
    commonest = np.bincount(labels[labels >= 0], minlength=1).argmax()
    theirs = benchmark_labels(benchmark, classes)[np.where(labels < 0, commonest, labels)]
    if benchmark == "nuScenes":
        return (theirs + 1).astype(np.uint8).tobytes()
    ids = np.array(_CLASSES[benchmark].ids)[theirs]
    if benchmark == "ScanNet":
        return "".join(f"{number}\n" for number in ids.tolist()).encode()
    return ids.astype("<u4").tobytes()
