"""nuScenes lidarseg (Caesar et al., 2020; Fong et al., 2022), with its official split and 16 classes."""

import functools
from collections.abc import Container
from pathlib import Path
from typing import Any

import numpy as np

from voxloom.datasets.labelled import Classes, LabelledCloud, Scan, SegmentationData, label_table
from voxloom.errors import InputError
from voxloom.io.files import existing_file
from voxloom.io.points import read_points
from voxloom.io.text.json_file import read_json

# Each class's values in the label files, and its colour. The other values are not scored.
_TABLE = {
    "barrier": ((9,), (240, 125, 55)),
    "bicycle": ((14,), (90, 220, 235)),
    "bus": ((15, 16), (140, 120, 250)),
    "car": ((17,), (70, 130, 240)),
    "construction_vehicle": ((18,), (40, 190, 190)),
    "motorcycle": ((21,), (30, 60, 150)),
    "pedestrian": ((2, 3, 4, 6), (240, 40, 50)),
    "traffic_cone": ((12,), (250, 60, 190)),
    "trailer": ((22,), (135, 75, 25)),
    "truck": ((23,), (100, 50, 190)),
    "driveable_surface": ((24,), (150, 110, 170)),
    "other_flat": ((25,), (170, 30, 80)),
    "sidewalk": ((26,), (215, 140, 160)),
    "terrain": ((27,), (160, 215, 100)),
    "manmade": ((28,), (240, 190, 60)),
    "vegetation": ((30,), (40, 150, 60)),
}
CLASSES = Classes(tuple(_TABLE), tuple(ids[0] for ids, _ in _TABLE.values()), tuple(rgb for _, rgb in _TABLE.values()))
_LABEL_OF_ID = label_table([ids for ids, _ in _TABLE.values()], 256)

# The numbers of the scenes that validate, as ranges.
_VALIDATION = {
    "v1.0-trainval": "3 12-18 35-36 38-39 92-110 221 268-278 329-332 344-346 519-524 552-565 625-627 629-630 632-638 "
    "770-771 775 777-778 780-784 794-800 802 904-917 919-931 962-963 966-969 971-972 1059-1073",
    "v1.0-mini": "103 916",
}
_NEEDED = ("sample_data", "sample", "scene", "lidarseg")
COLUMNS = ("x", "y", "z", "intensity", "ring")


def find_tables(path: Path) -> Path | None:
    """The folder of JSON tables, which `path` may hold or be. Of two versions, it is the whole one, or the larger."""
    folders = [path] if path.name in _VALIDATION else [path / version for version in _VALIDATION]
    # nuScenes-lidarseg brings its own tables for every version, so a folder alone does not show that one is there.
    held = {each: sum((each / f"{name}.json").exists() for name in _NEEDED) for each in folders if each.is_dir()}
    return max(held, key=held.__getitem__, default=None)


def validation_scenes(version: str) -> set[str]:
    """The names of the scenes that are held out."""
    spans = (each.split("-") for each in _VALIDATION[version].split())
    return {f"scene-{number:04d}" for span in spans for number in range(int(span[0]), int(span[-1]) + 1)}


def read_scan(points: Path, labels: Path) -> LabelledCloud:
    """A sweep with its file of one byte for each point."""
    cloud, ids = read_points(points, columns=COLUMNS), np.fromfile(existing_file(labels), np.uint8)
    if len(ids) != len(cloud):
        raise InputError(f"{labels} has {len(ids)} labels, but {points} has {len(cloud)} points. Download them again.")
    return LabelledCloud(cloud, _LABEL_OF_ID[ids])


def open_nuscenes(path: Path) -> SegmentationData:
    """The labelled sweeps, by scene and time. Scenes of which no sweep was downloaded are left out."""
    tables = find_tables(path)
    if tables is None or not (tables / "lidarseg.json").exists():
        raise InputError(
            f"{tables or path} has no lidarseg.json. Extract nuScenes-lidarseg over the dataset, "
            "so that it lies in v1.0-trainval/ or v1.0-mini/."
        )
    sweeps, held = _labelled_sweeps(tables), validation_scenes(tables.name)
    present = {scene for scene, _, points, _ in sweeps if points.exists()}
    if not present:
        raise InputError(f"{tables.parent} has none of the sweeps that its tables name. Extract samples/LIDAR_TOP.")
    train: list[Scan] = []
    validation: list[Scan] = []
    for scene, time, points, labels in (each for each in sweeps if each[0] in present):
        if not (points.exists() and labels.exists()) or points.stat().st_size != 20 * labels.stat().st_size:
            read_scan(points, labels)  # Which says what is wrong, now and not hours into training.
        (validation if scene in held else train).append(
            Scan(f"{scene}/{time}", functools.partial(read_scan, points, labels))
        )
    return SegmentationData("nuScenes", CLASSES, train, validation, sensor_frame=True, voxel_size=0.05)


def _labelled_sweeps(tables: Path) -> list[tuple[str, int, Path, Path]]:
    """Each sweep's scene, time, point file and label file."""
    for name in _NEEDED:
        existing_file(tables / f"{name}.json")
    try:
        labels = {row["sample_data_token"]: row["filename"] for row in read_json(tables / "lidarseg.json")}
        sweeps = table_rows(tables, "sample_data", labels)
        samples, scenes, root = table_rows(tables, "sample"), table_rows(tables, "scene"), tables.parent
        found = [(sweeps[token], samples[sweeps[token]["sample_token"]], file) for token, file in labels.items()]
        return sorted(
            (scenes[sample["scene_token"]]["name"], sweep.get("timestamp", 0), root / sweep["filename"], root / file)
            for sweep, sample, file in found
        )
    except (KeyError, TypeError) as error:
        raise mismatched(tables, error) from None


def mismatched(tables: Path, error: Exception) -> InputError:
    return InputError(f"The tables in {tables} do not fit together ({error} is missing). Extract them again.")


def table_rows(tables: Path, name: str, wanted: Container[Any] | None = None) -> dict[Any, Any]:
    """A table's rows by token; none if the table is absent, as those of poses may be."""
    path = tables / f"{name}.json"
    # Few of the millions of rows are wanted, so the rest are dropped as they are parsed.
    keep = None if wanted is None else lambda row: row if row.get("token") in wanted else None
    return {row["token"]: row for row in read_json(path, keep) if row} if path.exists() else {}
