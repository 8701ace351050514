"""Saying what a written file lacks. It is read back and compared with its input, so no writer has to own up."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from voxloom.errors import InputError
from voxloom.geometry.arrays import spread
from voxloom.geometry.cloud import PointCloud
from voxloom.geometry.mesh import Mesh, with_faces
from voxloom.io.columns import quantise
from voxloom.io.files import atomic_path
from voxloom.io.formats import las_header as las
from voxloom.io.formats.ply import PlyElements
from voxloom.io.formats.ply_elements import Table
from voxloom.io.header_metadata import AT_THE_ORIGIN, is_organised

_log = logging.getLogger(__name__)

Geometry = PointCloud | Mesh

_SAMPLE = 256
_PRECISION = 2e-6
"""The share of a cloud's size by which a format's grid or type may move a point."""
_NOT_CONTENT = {"source", "zero_is_missing", "headerless", "up", "unread", "doubts", "voxel_size", "keyframes", "faces"}
_COMPARED_APART = {
    "stated_units",
    "color_top",
    "color_type",
    "unit_lengths",
    "geographic",
    "crs",
    "crs_wkt",
    "legend",
    "provenance",
}
_COMPARED_APART |= {"las_header", "ply_elements", "pcd_rows", "viewpoint"}
_WORDS = {"comments": "the comments in the header", "scans": "the poses and descriptions of the scans"}
_LAS_WORDS = {"time_offset": "the offset of the GPS times", "source_id": "the file source ID", "guid": "the project ID"}


def write_and_compare(
    path: Path, geometry: Geometry, write: Callable[[Path, Any], None], read: Callable[[Path], Geometry]
) -> None:
    """Write a file, whole or not at all, and warn of all that does not come back from it.

    A large input is stood in for by a sample of its rows, with the least and the greatest of each field among them.
    """
    sample = _sample(geometry)
    with atomic_path(path) as temporary:
        write(temporary, sample)
        try:
            back = read(temporary)
        except InputError as error:
            _log.warning("%s may not open again: %s", path, str(error).replace(str(temporary), path.name))
            back = sample
        lost = list(_differences(_vertices(sample), _vertices(back)))
        if isinstance(geometry, Mesh) and len(geometry.faces) and not isinstance(back, Mesh):
            lost.insert(0, f"the {len(geometry.faces):,} faces")
        elif isinstance(sample, Mesh) and len(sample.xyz) and not len(back.xyz):
            lost.insert(0, "vertices without faces")
        del back
        if sample is not geometry:
            write(temporary, geometry)
    if lost:
        _log.warning("%s cannot hold these, so they were dropped: %s.", path, "; ".join(lost))
    if unread := geometry.metadata.get("unread"):
        _log.warning(
            "voxloom does not read these from %s, so %s lacks them: %s.", geometry.name, path, "; ".join(unread)
        )


def _vertices(geometry: Geometry) -> PointCloud:
    return geometry.vertices() if isinstance(geometry, Mesh) else geometry


def _sample(geometry: Geometry) -> Geometry:
    cloud = _vertices(geometry)
    if len(cloud) <= _SAMPLE or is_organised(cloud.metadata, len(cloud)):
        return geometry
    elements = cloud.metadata.get("ply_elements")
    if elements and not (isinstance(geometry, Mesh) and elements.fit(geometry) and _are_only_names(elements)):
        return geometry
    located = np.flatnonzero(cloud.located) if not cloud.located.all() else None
    arrays = [*cloud.xyz.T, *cloud.fields.values(), *([] if cloud.colors is None else [cloud.colors])]
    chosen = set(spread(len(cloud) if located is None else len(located), _SAMPLE // 4))
    for values in (each if located is None else each[located] for each in arrays):
        if values.dtype.kind in "biuf" and values.size:
            chosen |= {int(end(values)) // values[0].size for end in (np.argmin, np.argmax)}
    rows = np.array(sorted(chosen), np.int64)
    part = cloud.select(rows if located is None else located[rows])
    part.metadata["zero_is_missing"] = False
    if not isinstance(geometry, Mesh):
        return part
    triangles = (np.arange(len(part) if len(geometry.faces) else 0)[:, None] + np.arange(3)) % max(len(part), 1)
    if elements:
        faces = np.linspace(0, len(geometry.faces) - 1, len(triangles)).astype(np.int64)
        table: Table = {key: np.asarray(values)[faces] for key, values in elements.tables["face"].items()}
        part.metadata["ply_elements"] = replace(elements, tables={"face": table}, vertices=len(part), faces=triangles)
    return with_faces(part, triangles)


def _are_only_names(elements: PlyElements) -> bool:
    return elements.tables.keys() == {"face"} and elements.tables["face"].keys() == elements.names.keys()


def _differences(old: PointCloud, new: PointCloud) -> Iterator[str]:
    yield from _row_differences(old, new)
    kept = _contents(new, list(old.fields))
    for key, (words, value) in _contents(old, list(old.fields)).items():
        if key not in kept or not _same(value, kept[key][1]):
            yield words


def _row_differences(old: PointCloud, new: PointCloud) -> Iterator[str]:
    if len(old) != len(new):  # STL has no vertices of its own, and nothing on them.
        new = PointCloud(old.xyz)
    rows = np.isfinite(old.xyz).all(axis=1) & np.isfinite(new.xyz).all(axis=1)
    if rows.any():
        size = max(np.ptp(old.xyz[rows], axis=0).max(), 1)
        if np.abs(old.xyz[rows] - new.xyz[rows]).max() > _PRECISION * size:
            yield "the last digits of the coordinates"
    if old.colors is not None and new.colors is None:
        yield "colours"
    elif old.colors is not None and new.colors is not None:
        top = old.metadata.get("color_top", 255)
        error = np.abs(quantise(old.colors, top).astype(int) - quantise(new.colors, top)).max(initial=0)
        if error > 1:
            yield "the low 8 bits of 16-bit colours" if top > 255 and error <= 257 else "the exact colours"
    for name, values in old.fields.items():
        numbered = [new.fields.get(f"{name}_{index}") for index in range(int(np.prod(values.shape[1:])))]
        found = new.fields.get(name)
        if found is None and values.ndim > 1 and numbered and all(each is not None for each in numbered):
            found = np.array(numbered).T
        if found is None or found.size != values.size:
            yield f"the field '{name}'"
        elif not _same(values[rows], found.reshape(values.shape)[rows]):
            yield f"the exact values of '{name}'"


def _contents(cloud: PointCloud, fields: list[str]) -> dict[Any, tuple[str, Any]]:
    """All that a cloud holds besides its rows: for each thing, words for it and a value to compare."""
    metadata: dict[str, Any] = dict(cloud.metadata)
    found: dict[Any, tuple[str, Any]] = {}
    for key in sorted(metadata.keys() - _NOT_CONTENT - _COMPARED_APART, key=str):
        found[key] = _WORDS.get(key, f"the metadata '{key}'"), metadata[key]
    if metadata.get("crs"):  # A code comes back as a name.
        found["crs"] = f"the coordinate system ({str(metadata['crs'])[:80]})", True
    if metadata.get("geographic") or (cloud.unit_lengths != 1).any():
        lengths = [0, 0, cloud.unit_lengths[2]] if metadata.get("geographic") else cloud.unit_lengths
        found["unit"] = "the unit of length, which is not the metre", np.array(lengths, np.float32)
    if metadata.get("viewpoint", AT_THE_ORIGIN) != AT_THE_ORIGIN:
        found["viewpoint"] = "the viewpoint", np.array(metadata["viewpoint"])
    if is_organised(metadata, len(cloud)):
        found["rows"] = "the width and height of the organised cloud", metadata["pcd_rows"][1]
    if "prediction" in cloud.fields and "legend" in metadata:
        found["legend"] = "the names of the predicted classes", {i: name for i, (name, _) in metadata["legend"].items()}
    if "prediction" in cloud.fields and "provenance" in metadata:
        found["provenance"] = "the checksums that tell predictions from corrections", True
    if "ply_elements" in metadata and metadata["ply_elements"].vertices == len(cloud):
        for element, table in metadata["ply_elements"].tables.items():
            found |= {(element, name): (f"'{name}' of each {element}", values) for name, values in table.items()}
        for key, names in metadata["ply_elements"].names.items():
            numbers = found["face", key][1]
            found["face", key] = f"the names of the {key}s of faces", [names[each] for each in numbers.tolist()]
    return found | (_las_contents(metadata["las_header"], fields) if "las_header" in metadata else {})


def _las_contents(header: las.LasHeader, fields: list[str]) -> dict[Any, tuple[str, Any]]:
    found: dict[Any, tuple[str, Any]] = {}
    for user, number in dict.fromkeys(each.key for each in header.records):
        if user != las.PROJECTION and (user, number) not in (las.EXTRA_BYTES, las.LASZIP, las.NOTES):
            found[user, number] = f"the LAS record {number} of '{user}'", header.data_of((user, number))
    for name, dimension in header.dimensions.items():
        if name in fields and any(dimension.meaning):
            found["dimension", name] = f"the description, no-data value or scale of '{name}'", dimension.meaning
    for key, words in _LAS_WORDS.items():
        if any(header.block[key].tobytes()):
            found[key] = words, header.block[key].tobytes()
    return found


def _same(old: Any, new: Any) -> bool:
    if isinstance(old, tuple) and isinstance(new, tuple):
        return len(old) == len(new) and all(map(_same, old, new))
    if not isinstance(old, np.ndarray) or not isinstance(new, np.ndarray):
        return bool(np.all(old == new))
    if old.shape != new.shape:
        return False
    if old.dtype.kind not in "biuf" or new.dtype.kind not in "biuf":
        # A table cannot tell a column of empty text from one of missing numbers.
        blank = new.dtype.kind == "f" and np.isnan(new).all()
        return bool((old.astype(str) == ("" if blank else new.astype(str))).all())
    with np.errstate(invalid="ignore", over="ignore"):
        return bool(((old == new) & (new.astype(old.dtype) == old) | (old != old) & (new != new)).all())
