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


def read_bin(path: Path, columns: Sequence[str] | None = None) -> PointCloud:
    """A scan of given columns. By default `.pcd.bin` and LIDAR_TOP are nuScenes, and any other KITTI.

    The size alone cannot tell: 20 rows of five are also 25 rows of four.
    """
    nuscenes = path.name.lower().endswith(".pcd.bin") or "LIDAR_TOP" in f"{path.parent.name}/{path.name}"
    names = columns or (_NUSCENES if nuscenes else _KITTI)
    rows = _read_records(path, np.dtype(("<f4", (len(names),))), f"{', '.join(names)} as float32")
    if names is _KITTI and (rows[:10_000, 3] < 0).any():
        raise InputError(
            f"{path} has negative intensities if it is read as KITTI's x, y, z, intensity, so its layout is in doubt. "
            "Give it, as in --columns x,y,z,intensity,ring."
        )
    return to_cloud(path, name_columns(path, list(rows.T), names), {"zero_is_missing": True})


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
