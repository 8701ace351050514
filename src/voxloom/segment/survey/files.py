"""Labelling files: where the outputs go, and what they hold."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from voxloom.datasets.labelled import IGNORED
from voxloom.errors import InputError
from voxloom.geometry.cloud import PointCloud
from voxloom.geometry.mesh import Mesh, with_faces
from voxloom.io.fields import ORIGINAL_CLASSES, field_named, is_asprs
from voxloom.io.files import existing_file
from voxloom.io.formats.lidar_bin import write_labels
from voxloom.io.outputs import Outputs, receipt_for
from voxloom.io.points import READERS, WRITERS, check_writable, clouds_at, read_geometry, read_points, write_geometry
from voxloom.io.predictions import CLASSIFICATION, NOISE, numbers
from voxloom.progress import track
from voxloom.segment.prediction.fields import with_confidence, with_prediction
from voxloom.segment.prediction.segmenter import Segmenter
from voxloom.segment.survey.delivery import delivered_classes

_LAS = (".las", ".laz")
_BEYOND_AIRBORNE = range(7, 256)
"""Noise, water, bridges, wires and the rest: a producer knew more of them than an airborne model does."""


def plan_outputs(
    inputs: Sequence[Path], out: Path, *, overwrite: bool = False, format: str | None = None
) -> list[tuple[Path, Path]]:
    """Each scan with its output, checked before any is written. In a folder, a scan keeps its format if it can."""
    scans = list(dict.fromkeys(existing_file(scan) for path in inputs for scan in clouds_at(path)))
    names_a_file = out.suffix.lower() in (*READERS, ".label") or (len(scans) == 1 and not inputs[0].is_dir())
    if out.is_dir() or not out.suffix or not names_a_file:
        if out.is_file():
            raise InputError(f"{out} is a file without a format's suffix. Give a folder, or a name like labelled.ply.")
        outputs = [out / (f"{scan.stem}.{format}" if format else _output_name(scan)) for scan in scans]
    elif len(scans) > 1:
        raise InputError(f"{out} is one file, but there are {len(scans)} scans. Give a folder as --out.")
    elif format and out.suffix.lower() != f".{format}":
        raise InputError(f"{out} is not a name for the format {format}. Leave out --format, or give a folder as --out.")
    else:
        outputs = [out]
    taken: dict[Path, Path] = {}
    by_identity = {_identity(scan): scan for scan in scans}
    for scan, output in zip(scans, outputs, strict=True):
        if taken.setdefault(output, scan) != scan:
            raise InputError(f"{taken[output]} and {scan} would both be written to {output}. Segment them separately.")
        _protect_true_labels(scan, output)
        if output.suffix.lower() != ".label":
            check_writable(output)
        inputs = [by_identity[_identity(output)]] if output.exists() and _identity(output) in by_identity else []
        Outputs("segment", [output], [scan], overwrite=overwrite, also_reads=inputs).check()
    return list(zip(scans, outputs, strict=True))


def _protect_true_labels(scan: Path, output: Path) -> None:
    """Refuse an output that would replace a scan's own `.label` file, or that training would take for it."""
    beside, in_kitti = scan.with_suffix(".label"), scan.parent.parent / "labels" / f"{scan.stem}.label"
    target = output.resolve()
    if target == beside.resolve() and scan.suffix.lower() != ".bin":
        raise InputError(f"{output} would be read as the true labels of {scan}. Write it to another folder.")
    if output.exists() and target in (beside.resolve(), in_kitti.resolve()) and not receipt_for(output):
        raise InputError(f"{output} may hold the true labels of {scan}. Write to another folder, or remove it.")


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


def _output_name(scan: Path) -> str:
    if scan.name.lower().endswith((".copc.laz", ".copc")):
        return f"{scan.name[: scan.name.lower().rindex('.copc')]}.laz"
    return scan.name if scan.suffix.lower() in WRITERS else f"{scan.stem}.ply"


@dataclass(frozen=True, kw_only=True)
class Labelling:
    """How files are read, labelled and written."""

    columns: Sequence[str] | None = None
    tile_voxels: int | None = None
    keep_classes: Sequence[int] | None = None
    """The producer's classes that stay. By default, those that the model does not have."""
    confidence: bool = False
    overwrite: bool = False


def label_files(model: Segmenter, jobs: Sequence[tuple[Path, Path]], options: Labelling) -> np.ndarray:
    """Segment each scan into its output, and count as `label_file` does. One bad scan stops all before any work."""
    for scan, _ in track(jobs, "Checking") if len(jobs) > 1 else ():
        try:
            model.conform(_to_label(model, read_points(scan, columns=options.columns), options))
        except InputError as error:
            raise InputError(f"{error} No file was written.") from None
    counts = np.zeros(len(model.classes) + 1, np.int64)
    for done, (scan, out) in enumerate(track(jobs, "Segmenting", quiet=len(jobs) == 1)):
        try:
            with Outputs("segment", [out], [scan], overwrite=options.overwrite):
                counts += label_file(model, scan, out, options)
        except InputError as error:
            state = f" The first {done} of {len(jobs)} outputs are complete, up to {jobs[done - 1][1]}."
            raise InputError(f"{error}{state if done else ''}") from None
    return counts


def label_file(model: Segmenter, scan: Path, out: Path, options: Labelling | None = None) -> np.ndarray:
    """Segment one file. Returns the number of points in each class, and then of unlabelled ones."""
    options, classes = options or Labelling(), model.classes
    geometry = read_geometry(scan, columns=options.columns)
    cloud = geometry.vertices() if isinstance(geometry, Mesh) else geometry
    conformed = model.conform(_to_label(model, cloud, options))
    labels, chances = model.classify(conformed, options.tile_voxels)
    ids, kept = classes.to_ids(labels, unlabelled=IGNORED), options.keep_classes
    if model.profile.airborne:
        ids[conformed.valid] = delivered_classes(conformed.valid_metres(), ids[conformed.valid])
        kept = _BEYOND_AIRBORNE if kept is None else kept
    if out.suffix.lower() == ".label":
        write_labels(out, ids.clip(min=0))
    else:
        cloud = with_confidence(cloud, chances) if options.confidence else cloud
        for_las = out.suffix.lower() in _LAS
        cloud = with_prediction(cloud, labels.astype(np.int32), model, for_las=for_las, ids=ids, kept_classes=kept)
        write_geometry(out, with_faces(cloud, geometry.faces) if isinstance(geometry, Mesh) else cloud)
    return np.bincount(labels % (len(classes) + 1), minlength=len(classes) + 1)


def _to_label(model: Segmenter, cloud: PointCloud, options: Labelling) -> PointCloud:
    """For an airborne model, a producer's noise takes no part; nor does a tile that has only classes that stay."""
    given = numbers(cloud, CLASSIFICATION)
    if not model.profile.airborne or given is None or not is_asprs(cloud, field_named(cloud, CLASSIFICATION) or ""):
        return cloud
    original = numbers(cloud, ORIGINAL_CLASSES)
    stays = np.isin(given, _BEYOND_AIRBORNE if options.keep_classes is None else options.keep_classes)
    stays &= True if original is None else given == original
    aside = stays if stays[cloud.valid].all() else stays & np.isin(given, NOISE)
    return cloud.with_fields(withheld=aside | ~cloud.valid) if aside.any() else cloud
