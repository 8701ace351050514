"""Labelling files: where the outputs go, and what they hold."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from voxloom.errors import InputError
from voxloom.geometry.mesh import Mesh, with_faces
from voxloom.io.files import existing_file
from voxloom.io.formats.lidar_bin import write_labels
from voxloom.io.outputs import Outputs, receipt_for
from voxloom.io.points import READERS, WRITERS, check_writable, clouds_at, read_geometry, read_points, write_geometry
from voxloom.progress import track
from voxloom.segment.prediction.fields import with_prediction
from voxloom.segment.prediction.segmenter import Segmenter

_LAS = (".las", ".laz")


def plan_outputs(inputs: Sequence[Path], out: Path, *, overwrite: bool = False) -> list[tuple[Path, Path]]:
    """Each scan with its output, checked before any is written. In a folder, a scan keeps its format if it can."""
    scans = list(dict.fromkeys(existing_file(scan) for path in inputs for scan in clouds_at(path)))
    names_a_file = out.suffix.lower() in (*READERS, ".label") or (len(scans) == 1 and not inputs[0].is_dir())
    if out.is_dir() or not out.suffix or not names_a_file:
        if out.is_file():
            raise InputError(f"{out} is a file without a format's suffix. Give a folder, or a name like labelled.ply.")
        outputs = [out / _output_name(scan) for scan in scans]
    elif len(scans) > 1:
        raise InputError(f"{out} is one file, but there are {len(scans)} scans. Give a folder as --out.")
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
    overwrite: bool = False


def label_files(model: Segmenter, jobs: Sequence[tuple[Path, Path]], options: Labelling) -> np.ndarray:
    """Segment each scan into its output, and count as `label_file` does. One bad scan stops all before any work."""
    for scan, _ in track(jobs, "Checking") if len(jobs) > 1 else ():
        try:
            model.conform(read_points(scan, columns=options.columns))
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
    labels = model.predict(cloud, tile_voxels=options.tile_voxels).astype(np.int32)
    if out.suffix.lower() == ".label":
        write_labels(out, classes.to_ids(labels, unlabelled=0))
    else:
        cloud = with_prediction(cloud, labels, model, for_las=out.suffix.lower() in _LAS)
        write_geometry(out, with_faces(cloud, geometry.faces) if isinstance(geometry, Mesh) else cloud)
    return np.bincount(labels % (len(classes) + 1), minlength=len(classes) + 1)
