"""ScanNet v2 (Dai et al., 2017) for segmentation: the benchmark's 20 classes on the vertices of its meshes."""

import functools
import logging
from dataclasses import replace
from pathlib import Path

import numpy as np

from voxloom.datasets.labelled import LabelledCloud, Scan, SegmentationData
from voxloom.datasets.rgbd.scannet import CLASSES, check_annotated, listed, reference_mesh
from voxloom.datasets.sources import held_out_count
from voxloom.errors import InputError
from voxloom.io.points import read_points

_log = logging.getLogger(__name__)

MESH = "_vh_clean_2.ply"


def find_meshes(path: Path) -> list[Path]:
    """The scenes' meshes at or under `path`: it may be the root, `scans/` or one scene."""
    places = ("scans/scene*/", "scene*/", "")
    found = next(filter(None, (sorted(path.glob(f"{place}scene*{MESH}")) for place in places)), [])
    return [mesh for mesh in found if mesh.name == mesh.parent.resolve().name + MESH]


def open_scannet(path: Path, holdout: float) -> SegmentationData:
    """The official split where its lists are present; otherwise the last `holdout` of the places validates."""
    folders = {mesh.name.removesuffix(MESH): mesh.parent.absolute() for mesh in find_meshes(path.resolve())}
    root = next(iter(folders.values())).parent.parent
    train, validation = (None if each is None else set(each) for each in (listed(root, "train"), listed(root, "val")))
    official = train is not None or validation is not None
    if validation is None:
        validation = _last_places(list(folders), holdout) if train is None else set(folders) - train
    train = (set(folders) if train is None else train) - validation
    first, second = (
        [_scan(folder) for name, folder in folders.items() if name in names] for names in (train, validation)
    )
    return SegmentationData("ScanNet", CLASSES, first, second, indoor=True, voxel_size=0.02, official_split=official)


def _place(scene: str) -> str:
    return scene.partition("_")[0]


def _last_places(scenes: list[str], share: float) -> set[str]:
    places = sorted({_place(scene) for scene in scenes})
    held = held_out_count(len(places), share)
    _log.warning("scannetv2_val.txt is absent, so the last %d places validate. That is not the official split.", held)
    return {scene for scene in scenes if _place(scene) in places[len(places) - held :]}


def _scan(folder: Path) -> Scan:
    """Scans of one place share a fingerprint, since to score one after training on another would flatter."""
    check_annotated(folder)  # Find gaps now, not hours into training.
    return Scan(folder.name, functools.partial(_read, folder), _place(folder.name))


def _read(folder: Path) -> LabelledCloud:
    """The colours come from the plain mesh: those of `labels.ply` show the classes."""
    cloud, labelled = read_points(folder / f"{folder.name}{MESH}"), reference_mesh(folder)
    labels = np.empty(0) if labelled is None else labelled.fields.get("label", np.empty(0))
    if len(labels) != len(cloud):
        raise InputError(f"{folder} has {len(labels)} labels for {len(cloud)} vertices. Download the scene again.")
    return LabelledCloud(replace(cloud, fields={}), labels.astype(np.int64))
