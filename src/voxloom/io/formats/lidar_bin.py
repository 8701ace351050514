"""The headerless float32 scans of KITTI and nuScenes, and SemanticKITTI's `.label` files."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from voxloom.errors import InputError
from voxloom.geometry.cloud import PointCloud
from voxloom.io.columns import name_columns, to_cloud
from voxloom.io.files import existing_file, write_atomically
from voxloom.io.limits import check_limit

_KITTI = ("x", "y", "z", "intensity")
_NUSCENES = (*_KITTI, "ring")
_RUN = 2 * 3 * 5 * 7
_UNLIKE = 8


def read_bin(path: Path, columns: Sequence[str] | None = None) -> PointCloud:
    """A scan of given columns. By default `.pcd.bin` and LIDAR_TOP are nuScenes, and any other KITTI.

    The size alone cannot tell: 20 rows of five are also 25 rows of four.
    """
    nuscenes = path.name.lower().endswith(".pcd.bin") or "LIDAR_TOP" in f"{path.parent.name}/{path.name}"
    names = columns or (_NUSCENES if nuscenes else _KITTI)
    rows = _read_records(path, np.dtype(("<f4", (len(names),))), f"{', '.join(names)} as float32")
    if columns is None and (doubt := _doubt(rows)):
        raise InputError(
            f"{path} has {doubt} if it is read as {', '.join(names)} in float32, so its layout is in doubt. "
            "Give it, as in --columns x,y,z,intensity,ring."
        )
    return to_cloud(path, name_columns(path, list(rows.T), names), {"zero_is_missing": True})


def _doubt(rows: np.ndarray) -> str | None:
    """What shows that (N, C) rows were cut from records of another length or type."""
    if (rows[:10_000, 3] < 0).any():
        return "negative intensities"
    runs = rows[: len(rows) // _RUN * _RUN].reshape(-1, _RUN, rows.shape[1])
    sample = runs[:: len(runs) // 3 + 1, :, :2].reshape(-1, 2)
    if (np.abs(sample if len(sample) else rows[:, :2]) > 1e12).sum() > 0.1 * (len(sample) or len(rows)):
        return "coordinates beyond any scanner's reach"
    # Records of another length put each of their columns under x and y in turn, with a short period.
    for period in (each for each in (2, 3, 5, 7) if len(sample) and len(rows) % each == 0):
        phases = np.sort(sample.reshape(-1, period, 2), axis=0)
        low, high = phases[len(phases) // 4], phases[-len(phases) // 4]
        with np.errstate(invalid="ignore", over="ignore"):
            narrowest, widest = (high - low).min(axis=0), (high - low).max(axis=0)
            apart = low.max(axis=0) - high.min(axis=0) > narrowest
            unlike = (narrowest > 0) & (widest > _UNLIKE * narrowest)
        if period > 2 and (apart | unlike).any():
            return f"rows that are alike only {period} apart"
        if period == 2 and (apart & unlike).any():  # The beams of some scanners take turns, near and far.
            return "rows of two kinds in turn"
    return None


def read_labels(path: Path, cloud: PointCloud) -> tuple[np.ndarray, np.ndarray]:
    """The (N,) class ids and instance ids that a `.label` file packs for a scan."""
    packed = _read_records(existing_file(path), np.dtype("<u4"), "one uint32 label")
    if len(packed) != len(cloud):
        raise InputError(
            f"{path} has {len(packed)} labels, but {cloud.name} has {len(cloud)} points. "
            "Use the label file that was made for this scan."
        )
    return (packed & 0xFFFF).astype(np.int64), (packed >> 16).astype(np.int64)


def write_labels(path: Path, ids: np.ndarray) -> None:
    """Write (N,) class ids as a `.label` file, without instances."""
    if len(ids) and not 0 <= ids.min() <= ids.max() <= 0xFFFF:
        raise InputError(f"{path} can hold class ids from 0 to 65535 only. Write a .ply file instead.")
    write_atomically(path, ids.astype("<u4").tobytes())


def _read_records(path: Path, record: np.dtype, meaning: str) -> np.ndarray:
    size = path.stat().st_size
    if size % record.itemsize:
        raise InputError(
            f"{path} has {size} bytes, which is not a whole number of {record.itemsize}-byte records ({meaning}). "
            "It may be cut short: copy or download it again."
        )
    check_limit("points", size // record.itemsize, path)
    return np.fromfile(path, record)
