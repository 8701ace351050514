"""Recognising a segmentation dataset from its path."""

from dataclasses import replace
from pathlib import Path

from voxloom.datasets.labelled import DatasetSettings, SegmentationData
from voxloom.datasets.segmentation.nuscenes import find_tables, open_nuscenes
from voxloom.datasets.segmentation.own_folder import open_own_folder
from voxloom.datasets.segmentation.partial import is_partial, open_partial
from voxloom.datasets.segmentation.s3dis import find_rooms, open_s3dis
from voxloom.datasets.segmentation.scannet import find_meshes, open_scannet
from voxloom.datasets.segmentation.semantickitti import find_sequences, open_semantickitti
from voxloom.datasets.simulated.streets import simulated_streets
from voxloom.datasets.sources import simulated_count


def open_segmentation(data: str, settings: DatasetSettings | None = None) -> SegmentationData:
    """The dataset at a path; or, for `simulated` and `simulated:N`, generated streets with N training scans."""
    if count := simulated_count(data, 64):
        return replace(simulated_streets(count), simulated=True)
    path, settings = Path(data), settings or DatasetSettings()
    return open_known_layout(path, settings) or open_own_folder(path, settings)


def open_known_layout(path: Path, settings: DatasetSettings) -> SegmentationData | None:
    """The dataset at a path, if it is laid out as a published one or by `voxloom label merge`."""
    if is_partial(path):
        return open_partial(path, settings)
    data = _open_published(path, settings)
    return None if data is None else replace(data, published=True)


def _open_published(path: Path, settings: DatasetSettings) -> SegmentationData | None:
    if find_sequences(path):
        return open_semantickitti(path)
    if find_tables(path):
        return open_nuscenes(path)
    if find_rooms(path):
        return open_s3dis(path, settings.area)
    return open_scannet(path, settings.holdout) if find_meshes(path) else None
