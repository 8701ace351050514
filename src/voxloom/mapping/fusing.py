"""The second pass over the scans: label each, leave out what moved, and average the rest in voxels."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field

import numpy as np

from voxloom.errors import InputError, NoResultError
from voxloom.geometry.cloud import PointCloud
from voxloom.geometry.poses import move
from voxloom.io.fields import find_field, find_label_field, is_asprs
from voxloom.io.predictions import CLASSIFICATION, true_classes
from voxloom.mapping.dynamic_removal import PlacedScan, with_motion
from voxloom.mapping.scans import InputScan, Scans
from voxloom.mapping.trajectory import Trajectory
from voxloom.mapping.voting import LabelTally, VoxelVotes
from voxloom.ops.runtime import prefetch
from voxloom.progress import progress
from voxloom.register.classes import movable_classes
from voxloom.segment.prediction.fields import with_prediction
from voxloom.segment.prediction.segmenter import Segmenter

_log = logging.getLogger(__name__)

_CARRIED = {"intensity": 1, "colors": 3}
"""What the map averages, if its first scan has it, with the number of values."""


@dataclass(frozen=True, eq=False)
class Fused:
    cloud: PointCloud = field(repr=False)
    """A point for each voxel, with `count`; and with a model, `prediction` and `agreement`."""
    towards_sensor: np.ndarray = field(repr=False)
    """(M, 3) the mean direction from which each point was seen."""
    voxel_size: float
    """In the map's unit."""
    left_out: float
    """The share of the scans' points that were on moving things."""
    unchecked: int
    """How many scans could not be checked for moving things."""


def fuse(
    scans: Scans,
    trajectory: Trajectory,
    model: Segmenter | None,
    *,
    voxel_size: float,
    drop: Sequence[str],
    keep_moving: bool,
    deskew: bool,
) -> Fused:
    placed = np.flatnonzero(np.isfinite(trajectory.poses[:, 0, 0])).tolist()
    first, names = scans.read(placed[0]), model.classes.names if model else ()
    carried = [name for name in _CARRIED if find_field(first.cloud, name) is not None]

    # Read the scans again, and find what moved.
    stream = _placed_scans(scans, trajectory, placed, model, carried, deskew)
    movable, dropped = np.isin(names, movable_classes(names)), np.isin(names, drop)
    checked = ((scan, None) for scan in stream) if keep_moving else with_motion(stream, trajectory.voxel, movable)

    # Average them in voxels.
    origin = np.round(np.median(first.xyz, axis=0) / (1024 * voxel_size)) * (1024 * voxel_size)
    votes = VoxelVotes(voxel_size, origin, 3 + sum(_CARRIED[name] + 1 for name in carried), len(names))
    tally = LabelTally(voxel_size, origin)
    points = left_out = unchecked = 0
    title = "Labelling and fusing scans" if model else "Fusing scans"
    with progress(title, len(placed)) as bar, nullcontext(checked) if model else prefetch(checked) as ready:
        for scan, moving in ready:
            if moving is None:
                unchecked, moving = unchecked + (not keep_moving), np.zeros(len(scan.xyz), bool)
            xyz = move(scan.pose, scan.xyz)
            rays = (scan.viewpoint - xyz).astype(np.float32)
            rays /= np.sqrt(np.einsum("ij,ij->i", rays, rays))[:, None] + 1e-30
            votes.add(xyz, np.concatenate([rays, scan.values], axis=1), scan.labels, moving)
            if scan.own_labels is not None:
                tally.add(xyz[~moving], scan.own_labels[~moving])
            points, left_out = points + len(xyz), left_out + int(moving.sum())
            bar.advance()
    if votes.out_of_reach:
        _log.warning(
            "%d points lie over a million voxels away, and are left out. Use larger voxels.", votes.out_of_reach
        )

    # Give each voxel its point and the labels that won.
    xyz, counts, values, tallies = votes.result()
    cloud = _cloud(xyz, counts, values[:, 3:], carried, first.cloud)
    if tally.tables:
        name = (_own_labels(first.cloud) or ("label",))[0]
        cloud = cloud.with_fields(**{name: tally.winners(xyz, votes.table.size)})
    kept = np.ones(len(xyz), bool)
    if model:
        labels = np.where(tallies.any(axis=1), tallies.argmax(axis=1), -1).astype(np.int32)
        agreement = (tallies.max(axis=1) / np.maximum(tallies.sum(axis=1), 1)).astype(np.float32)
        cloud = with_prediction(cloud.with_fields(agreement=agreement), labels, model)
        kept = ~np.r_[dropped, False][labels]
    if not kept.any():
        raise NoResultError("No point is left for the map. Drop fewer classes, or use larger voxels.")
    return Fused(cloud.select(kept), values[kept, :3], votes.table.size, left_out / points, unchecked)


def _placed_scans(
    scans: Scans, trajectory: Trajectory, placed: list[int], model: Segmenter | None, carried: list[str], deskew: bool
) -> Iterator[PlacedScan]:
    for index in placed:
        scan, labels = scans.read(index), None
        scan = trajectory.deskewed(index, scan) if deskew else scan
        if model:
            try:
                labels = model.predict(scan.cloud)[scan.rows]
            except InputError as error:
                _log.warning("%s It is in the map, but has no vote on the labels.", error)
        own = _own_labels(scan.cloud)
        yield PlacedScan(
            pose=trajectory.poses[index],
            viewpoint=trajectory.viewpoints[index],
            xyz=scan.xyz,
            values=_values(scan, carried),
            labels=labels,
            own_labels=own[1][scan.rows] if own else None,
        )


def _own_labels(cloud: PointCloud) -> tuple[str, np.ndarray] | None:
    """The name and the (N,) values of a scan's true labels, if it has any."""
    if (truth := true_classes(cloud)) is not None:
        return (CLASSIFICATION, truth.values) if (truth.values >= 0).any() else None
    name = find_label_field(cloud)
    if name is None or (is_asprs(cloud, name) and not cloud.fields[name].any()):
        return None
    values = cloud.fields[name]
    return name, values.astype(str) if values.dtype.kind in "US" else np.nan_to_num(values, nan=-1).astype(np.int64)


def _values(scan: InputScan, carried: list[str]) -> np.ndarray:
    """(N, C) for each carried field, a 1 and its values where the point has them, and zeros elsewhere."""
    columns = [np.empty((len(scan.xyz), 0), np.float32)]
    for name in carried:
        block = np.zeros((len(scan.xyz), 1 + _CARRIED[name]), np.float32)
        if (found := find_field(scan.cloud, name)) is not None:
            block[:, 0], block[:, 1:] = 1, found.reshape(len(found), -1)[scan.rows]
            block[~np.isfinite(block.sum(axis=1))] = 0
        columns.append(block)
    return np.concatenate(columns, axis=1)


def _cloud(
    xyz: np.ndarray, counts: np.ndarray, values: np.ndarray, carried: list[str], first: PointCloud
) -> PointCloud:
    means, start = {}, 0
    for name in carried:
        known, sums = np.split(values[:, start : start + 1 + _CARRIED[name]], [1], axis=1)
        means[name], start = sums / np.maximum(known, 1e-30), start + 1 + _CARRIED[name]
    fields = {name: mean[:, 0] for name, mean in means.items() if name != "colors"}
    uniform = (first.unit_lengths == first.metres_per_unit).all()
    metadata = {"zero_is_missing": False} | (
        {"crs": first.metadata["crs"]} if uniform and "crs" in first.metadata else {}
    )
    return PointCloud(
        xyz, means.get("colors"), fields | {"count": counts.astype(np.uint32)}, first.metres_per_unit, metadata
    )
