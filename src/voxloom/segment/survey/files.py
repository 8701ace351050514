"""Labelling a cloud, and writing a file with its labels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from voxloom.datasets.labelled import IGNORED
from voxloom.errors import InputError
from voxloom.geometry.cloud import PointCloud
from voxloom.geometry.mesh import Mesh, with_faces
from voxloom.io.fields import ORIGINAL_CLASSES, field_named, is_asprs
from voxloom.io.files import atomic_path
from voxloom.io.formats.las import checked_header
from voxloom.io.formats.las_writer import write_las_parts
from voxloom.io.formats.lidar_bin import write_labels
from voxloom.io.points import read_geometry, write_geometry
from voxloom.io.predictions import CLASSIFICATION, NOISE, PREDICTION, numbers, provenance_of
from voxloom.io.survey.blocks import MOST_POINTS
from voxloom.io.survey.index import is_streamed, read_parts
from voxloom.segment.prediction.fields import with_confidence, with_prediction
from voxloom.segment.prediction.segmenter import Segmenter
from voxloom.segment.survey.delivery import GROUND, delivered_classes

HEIGHT = "HeightAboveGround"
_LAS = (".las", ".laz")
_BEYOND_AIRBORNE = range(7, 256)
"""Noise, water, bridges, wires and the rest: a producer knew more of them than an airborne model does."""


@dataclass(frozen=True, kw_only=True)
class Labelling:
    """How files are read, labelled and written."""

    columns: tuple[str, ...] | None = None
    tile_voxels: int | None = None
    keep_classes: Sequence[int] | None = None
    """The producer's classes that stay. By default, those that the model does not give."""
    confidence: bool = False
    height_above_ground: bool = False


class Found(NamedTuple):
    """What a model found for (N,) rows. A row that took no part has -1, or 0 in the last two."""

    labels: np.ndarray
    ids: np.ndarray
    """The class numbers that a file gets."""
    chances: np.ndarray
    heights: np.ndarray
    """Above the ground, in the file's unit, if they were asked for."""

    def of(self, rows: np.ndarray | slice) -> "Found":
        return Found(*(each[rows] for each in self))


def nothing_found(count: int) -> Found:
    return Found(
        np.full(count, IGNORED, np.int16), np.full(count, IGNORED, np.int32), *np.zeros((2, count), np.float32)
    )


def ground_label(model: Segmenter) -> int:
    names, ids = [name.lower() for name in model.classes.names], model.classes.ids
    if "ground" not in names and not (model.classes.asprs and GROUND in ids):
        raise InputError("--height-above-ground needs a model with a class named ground, such as `aerial`.")
    return names.index("ground") if "ground" in names else ids.index(GROUND)


def prepare(model: Segmenter, cloud: PointCloud, options: Labelling, *, strict: bool = True) -> PointCloud:
    """As the model needs it. An airborne one passes over a producer's noise, and over a cloud of classes that stay."""
    given = numbers(cloud, CLASSIFICATION) if model.profile.airborne else None
    if given is not None and is_asprs(cloud, field_named(cloud, CLASSIFICATION) or ""):
        original = numbers(cloud, ORIGINAL_CLASSES)
        stays = np.isin(given, _BEYOND_AIRBORNE if options.keep_classes is None else options.keep_classes)
        stays &= True if original is None else given == original
        aside = stays if stays[cloud.valid].all() else stays & np.isin(given, NOISE)
        cloud = cloud.with_fields(withheld=aside | ~cloud.valid) if aside.any() else cloud
    return model.conform(cloud, strict=strict)


def label_cloud(model: Segmenter, cloud: PointCloud, options: Labelling, *, strict: bool = True) -> Found:
    """Unless it is `strict`, the cloud is part of a survey whose unit and kind have been checked elsewhere."""
    cloud = prepare(model, cloud, options, strict=strict)
    labels, chances = model.classify(cloud, options.tile_voxels)
    ids, heights = model.classes.to_ids(labels, unlabelled=IGNORED).astype(np.int32), np.zeros(len(cloud), np.float32)
    if model.profile.airborne:
        ids[cloud.valid], heights[cloud.valid] = delivered_classes(cloud.valid_metres(), ids[cloud.valid])
    elif options.height_above_ground:
        ground = np.where(labels[cloud.valid] == ground_label(model), GROUND, 0)
        heights[cloud.valid] = delivered_classes(cloud.valid_metres(), ground)[1]
    return Found(labels.astype(np.int16), ids, np.nan_to_num(chances), heights / np.float32(cloud.unit_lengths[2]))


def label_file(model: Segmenter, scan: Path, out: Path, options: Labelling | None = None) -> Found:
    """Segment one file, whole."""
    options = options or Labelling()
    geometry = read_geometry(scan, columns=options.columns)
    found = label_cloud(model, geometry.vertices() if isinstance(geometry, Mesh) else geometry, options)
    _write(model, geometry, found, out, options)
    return found


def write_labelled(model: Segmenter, scan: Path, found: Found, out: Path, options: Labelling) -> None:
    """A large LAS or LAZ file streams, unless it holds predictions: its corrections can be told only from all of it."""
    header = checked_header(scan) if is_streamed(scan) and out.suffix.lower() in _LAS else None
    streams = header and header.point_count > MOST_POINTS and PREDICTION not in header.point_format.dimension_names
    if header and streams and (header.point_format.id >= 6 or found.ids.max() < 32):
        with atomic_path(out) as temporary:
            write_las_parts(
                temporary, _labelled_parts(model, scan, found, options), compress=out.suffix.lower() == ".laz"
            )
    else:
        _write(model, read_geometry(scan, columns=options.columns), found, out, options)


def _labelled_parts(model: Segmenter, scan: Path, found: Found, options: Labelling) -> Iterator[PointCloud]:
    provenance, start = provenance_of(model.checksum, found.labels, found.ids, model.classes.ids), 0
    for part in read_parts(scan):
        part = _with_found(model, part, found.of(slice(start, start + len(part))), options, for_las=True)
        start += len(part)
        yield replace(part, metadata={**part.metadata, "provenance": provenance})


def _write(model: Segmenter, geometry: PointCloud | Mesh, found: Found, out: Path, options: Labelling) -> None:
    if out.suffix.lower() == ".label":
        write_labels(out, found.ids.clip(min=0))
        return
    cloud = geometry.vertices() if isinstance(geometry, Mesh) else geometry
    cloud = _with_found(model, cloud, found, options, for_las=out.suffix.lower() in _LAS)
    write_geometry(out, with_faces(cloud, geometry.faces) if isinstance(geometry, Mesh) else cloud)


def _with_found(model: Segmenter, cloud: PointCloud, found: Found, options: Labelling, *, for_las: bool) -> PointCloud:
    kept = _BEYOND_AIRBORNE if model.profile.airborne and options.keep_classes is None else options.keep_classes
    cloud = with_confidence(cloud, found.chances) if options.confidence else cloud
    cloud = cloud.with_fields(**{HEIGHT: found.heights}) if options.height_above_ground else cloud
    labels = found.labels.astype(np.int32)
    return with_prediction(cloud, labels, model, for_las=for_las, ids=found.ids, kept_classes=kept)
