"""What merges and sessions share when they write to a dataset: its lock, and its copies of the scans."""

import contextlib
import os
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from voxloom.datasets.fingerprints import cloud_fingerprint, file_fingerprint
from voxloom.datasets.segmentation.answer_log import ANSWERS_FILE
from voxloom.datasets.segmentation.partial import PartialDataset, StoredScan
from voxloom.datasets.segmentation.poses import find_pose
from voxloom.datasets.segmentation.scan_parts import streamed_rows
from voxloom.errors import InputError
from voxloom.geometry.cloud import PointCloud
from voxloom.io.files import atomic_path
from voxloom.io.locks import holding
from voxloom.io.points import read_points
from voxloom.io.survey.blocks import MOST_POINTS


@dataclass(frozen=True)
class Source:
    """A scan of the pool."""

    path: Path
    points: int
    content: str


def describe_source(path: Path, fingerprint: str) -> tuple[Source, PointCloud | None]:
    """And its points, unless it is so large that it is only ever read in parts."""
    if rows := streamed_rows(path, MOST_POINTS):
        return Source(path, rows, fingerprint), None
    cloud = read_points(path)
    return Source(path, len(cloud), cloud_fingerprint(cloud)), cloud


def writing_to(folder: Path) -> contextlib.AbstractContextManager[None]:
    """Wait for a turn to change a dataset."""
    return holding(folder / ANSWERS_FILE, wait=True)


def with_copy(dataset: PartialDataset, fingerprint: str, name: str, source: Source) -> PartialDataset:
    """Copy a scan in. The manifest that names it is still to be saved."""
    # A `.bin` file's layout may be known only by the name of its folder.
    layout = "LIDAR_TOP-" if "LIDAR_TOP" in source.path.parent.name else ""
    file = f"scans/{fingerprint}-{layout}{os.fsencode(source.path.name)[-160:].decode(errors='ignore')}"
    with atomic_path(dataset.folder / file) as temporary:
        shutil.copyfile(source.path, temporary)
        if file_fingerprint(temporary) != fingerprint:
            raise InputError(f"{source.path} has changed since it was read, so no label was added. Restore it.")
    scans, pose = {fingerprint: StoredScan(name, file, source.points, source.content)}, find_pose(source.path)
    return replace(dataset, scans=dataset.scans | scans, poses=dataset.poses | ({fingerprint: pose} if pose else {}))
