"""ScanNet v2's splits, classes and labelled meshes."""

import csv
from dataclasses import replace
from pathlib import Path

import numpy as np

from voxloom.datasets.labelled import IGNORED, Classes
from voxloom.errors import InputError
from voxloom.geometry.mesh import Mesh
from voxloom.io.files import existing_file
from voxloom.io.meshes import read_mesh
from voxloom.io.palette import distinct_colors
from voxloom.io.text.json_file import read_json
from voxloom.io.text.numbers import read_text

_NAMES = tuple(
    "wall,floor,cabinet,bed,chair,sofa,table,door,window,bookshelf,picture,counter,desk,curtain,refrigerator,"  # noqa: SIM905
    "shower curtain,toilet,sink,bathtub,other furniture".split(",")
)
CLASSES = Classes(_NAMES, (*range(1, 13), 14, 16, 24, 28, 33, 34, 36, 39), distinct_colors(len(_NAMES)))
"""The benchmark's, with their NYU40 ids."""
_TABLE = "scannetv2-labels.combined.tsv"


def is_scannet(root: Path) -> bool:
    is_listed = any(listed(root, name) is not None for name in ("train", "val", "test"))
    return is_listed if (root / "scans").is_dir() else (root / "scans_test").is_dir()


def listed(root: Path, name: str) -> list[str] | None:
    """The scenes of an official split, if its list is there."""
    files = (folder / f"scannetv2_{name}.txt" for folder in (root, root / "Tasks" / "Benchmark"))
    return next((read_text(file).split() for file in files if file.is_file()), None)


def split(root: Path, name: str) -> list[Path]:
    """The folders of a split's scenes that have been downloaded."""
    names, place = listed(root, name), root / ("scans_test" if name == "test" else "scans")
    if name == "test" and names is None:  # That folder holds nothing else, so it needs no list.
        names = sorted(each.name for each in place.glob("scene*"))
    folders = (place / scene for scene in names or ())
    return [folder for folder in folders if folder.is_dir()]


def reference_mesh(folder: Path) -> Mesh | None:
    """A scene's own mesh, with class indices as `label` if it is annotated."""
    stem = folder / f"{folder.name}_vh_clean_2"
    labelled, plain = Path(f"{stem}.labels.ply"), Path(f"{stem}.ply")
    if not (labelled.exists() or plain.exists()):
        return None
    mesh = read_mesh(labelled if labelled.exists() else plain)
    ids = mesh.fields["label"] if "label" in mesh.fields else _ids_from_segments(folder, len(mesh.xyz))
    if ids is None:
        return replace(mesh, fields={})
    labels = np.full(len(ids), IGNORED, np.int32)
    for index, number in enumerate(CLASSES.ids):
        labels[ids == number] = index
    return replace(mesh, fields={"label": labels})


def check_annotated(folder: Path) -> None:
    if not (folder / f"{folder.name}_vh_clean_2.labels.ply").exists():
        for path in _annotations(folder):
            existing_file(path)


def _annotations(folder: Path) -> tuple[Path, Path, Path]:
    """The files that stand in for a labelled mesh: groups of segments, each vertex's segment, and the class table."""
    groups, parts = (folder / f"{folder.name}{end}.json" for end in (".aggregation", "_vh_clean_2.0.010000.segs"))
    return groups, parts, folder.parent.parent / _TABLE


def _ids_from_segments(folder: Path, vertices: int) -> np.ndarray | None:
    groups, parts, table = _annotations(folder)
    if not groups.exists():
        return None
    rows = csv.reader(read_text(table).splitlines()[1:], delimiter="\t")
    nyu40 = {row[1]: int(row[4]) for row in rows if len(row) > 4 and row[4].isdecimal()}
    try:
        segments = np.array(read_json(parts)["segIndices"])
        ids = np.zeros(vertices, int)
        for group in read_json(groups)["segGroups"]:
            ids[np.isin(segments, group["segments"])] = nyu40.get(group["label"], 0)
    except (KeyError, TypeError, IndexError) as error:
        raise InputError(f"The annotations of {folder} do not fit its mesh ({error!r}). Download them again.") from None
    return ids
