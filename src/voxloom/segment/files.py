"""Labelling files: where the outputs go, and what they hold."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from voxloom.datasets.labelled import IGNORED
from voxloom.errors import InputError
from voxloom.io.files import existing_file, list_files, refuse_overwrite
from voxloom.io.lidar_bin import write_labels
from voxloom.io.points import READERS, WRITERS, check_writable, read_points, write_points
from voxloom.segment.segmenter import Segmenter


def plan_outputs(inputs: Sequence[Path], out: Path) -> list[tuple[Path, Path]]:
    """Each scan with its output, checked before any is written. In a folder, a scan keeps its format if it can."""
    scans = [
        scan for path in inputs for scan in (list_files(path, READERS) if path.is_dir() else [existing_file(path)])
    ]
    if not scans:
        raise InputError(f"{inputs[0]} holds no clouds ({', '.join(READERS)}). Name the folder that does.")
    if out.is_dir() or not out.suffix:
        outputs = [out / (scan.name if scan.suffix.lower() in WRITERS else f"{scan.stem}.ply") for scan in scans]
    elif len(scans) > 1:
        raise InputError(f"{out} is one file, but there are {len(scans)} scans. Give a folder as --out.")
    else:
        outputs = [out]
    taken: dict[Path, Path] = {}
    for scan, output in zip(scans, outputs, strict=True):
        if taken.setdefault(output, scan) != scan:
            raise InputError(f"{taken[output]} and {scan} would both be written to {output}. Segment them separately.")
        if output.suffix.lower() != ".label":
            check_writable(output)
        refuse_overwrite(output, scans)
    return list(zip(scans, outputs, strict=True))


def label_file(model: Segmenter, scan: Path, out: Path) -> np.ndarray:
    """Segment one file. Returns the number of points in each class, and then of unlabelled ones."""
    cloud = read_points(scan)
    labels, classes = model.predict(cloud).numpy(), model.classes
    if out.suffix.lower() == ".label":
        write_labels(out, classes.to_ids(labels, unlabelled=0))
    else:
        fields = {"prediction": labels.astype(np.int32)}
        if classes.ids != tuple(range(len(classes))):
            fields["prediction_id"] = classes.to_ids(labels, unlabelled=IGNORED).astype(np.int32)
        write_points(out, cloud.with_fields(**fields))
    return np.bincount(labels % (len(classes) + 1), minlength=len(classes) + 1)
