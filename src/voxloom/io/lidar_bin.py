"""The headerless float32 scans of KITTI and nuScenes, and SemanticKITTI's `.label` files."""

from pathlib import Path

import numpy as np

from voxloom.errors import InputError
from voxloom.geometry.cloud import PointCloud
from voxloom.io.files import existing_file, write_atomically


def read_bin(path: Path) -> PointCloud:
    """A scan whose layout follows from its name: `.pcd.bin` is nuScenes, any other KITTI. Size alone cannot tell."""
    names = ("intensity", "ring") if path.name.lower().endswith(".pcd.bin") else ("intensity",)
    rows = _read_records(path, np.dtype(("<f4", 3 + len(names))), f"x, y, z, {', '.join(names)} as float32")
    fields = {name: rows[:, 3 + column].copy() for column, name in enumerate(names)}
    return PointCloud(rows[:, :3], fields=fields, metadata={"zero_is_missing": True})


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
    return np.fromfile(path, record)
