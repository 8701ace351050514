"""A map as LAZ: its own points, or every point of the scans that went into them."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from voxloom.geometry.cloud import PointCloud
from voxloom.geometry.poses import move
from voxloom.io.fields import find_field
from voxloom.io.files import atomic_path
from voxloom.io.formats.las_header import LasHeader
from voxloom.io.formats.las_writer import write_las_parts
from voxloom.io.predictions import CLASSIFICATION
from voxloom.mapping.pipeline import Map
from voxloom.ops.spatial import Tree
from voxloom.progress import track

_STEPS_IN_A_VOXEL = 100
_WIDEST_GRID = 2e9
_BRIGHTEST = 65535


def write_map_laz(path: Path, found: Map, *, every_point: bool = False) -> None:
    """On a grid of a power of ten: a millimetre or finer, and a hundredth of the map's spacing or finer."""
    cloud, header = found.cloud, LasHeader()
    low, high = (np.array([end(axis) for axis in cloud.xyz.T]) for end in (np.min, np.max))
    step = min(found.voxel_size / _STEPS_IN_A_VOXEL, 1e-3 / cloud.metres_per_unit)
    power = max(math.floor(math.log10(step) + 1e-9), math.ceil(math.log10(max(high - low) / _WIDEST_GRID + 1e-300)))
    header.block["scales"], header.block["offsets"] = 10.0**power, np.round((low + high) / 2, min(0, -power))

    # The checksums that tell predictions from corrections are of the map's rows.
    metadata = cloud.metadata.copy()
    if every_point:
        metadata.pop("provenance", None)
    cloud = replace(cloud, fields=_numeric_fields(cloud), metadata={**metadata, "las_header": header})
    if not every_point and (means := cloud.fields.get("intensity")) is not None:
        cloud = cloud.with_fields(intensity=_in_16_bits(means, means))
    with atomic_path(path) as temporary:
        write_las_parts(temporary, _every_point(found, cloud) if every_point else iter([cloud]), compress=True)


def _numeric_fields(cloud: PointCloud) -> dict[str, np.ndarray]:
    """With classes that LAS has room for, or else under another name."""
    fields = {name: values for name, values in cloud.fields.items() if values.dtype.kind in "biuf"}
    if (classes := fields.pop(CLASSIFICATION, None)) is not None:
        fields |= {CLASSIFICATION: classes.clip(min=0).astype(np.uint8)} if classes.max() < 256 else {"label": classes}
    return fields


def _every_point(found: Map, cloud: PointCloud) -> Iterator[PointCloud]:
    """Each scan's points that lie in a voxel of the map, with their own intensity and colour and its labels."""
    tree, trajectory = Tree(cloud.xyz), found.scans.trajectory
    voted = {name: values for name, values in cloud.fields.items() if name not in ("intensity", "count")}
    for index in track(trajectory.placed, "Writing every point"):
        scan = found.scans.read(index)
        xyz = move(trajectory.poses[index], scan.xyz)
        nearest = tree.query(xyz, 1, math.sqrt(3) * found.voxel_size)[1][:, 0]
        kept = nearest >= 0
        rows, count = scan.rows[kept], int(kept.sum())
        colors = np.zeros((count, 3)) if scan.cloud.colors is None else scan.cloud.colors[rows]
        fields = {"scan": np.full(count, index, np.uint32)} | {
            name: each[nearest[kept]] for name, each in voted.items()
        }
        if (means := cloud.fields.get("intensity")) is not None:
            intensity = find_field(scan.cloud, "intensity")
            fields["intensity"] = _in_16_bits(np.zeros(count) if intensity is None else intensity[rows], means)
        yield replace(cloud, xyz=xyz[kept], colors=None if cloud.colors is None else colors, fields=fields)


def _in_16_bits(intensity: np.ndarray, means: np.ndarray) -> np.ndarray:
    """(N,) as LAS stores them. They are spread over its range if the map's (M,) lie within 0 to 1, or do not fit."""
    low, high = means.min(initial=0), means.max(initial=1)
    scale = 1.0 if low >= 0 and 1.01 < high <= _BRIGHTEST else _BRIGHTEST / (high - low)
    return np.rint(np.nan_to_num((intensity - low) * scale)).clip(0, _BRIGHTEST).astype(np.uint16)
