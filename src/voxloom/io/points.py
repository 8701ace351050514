"""Point clouds in any format, chosen by the file's suffix."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from voxloom.errors import InputError
from voxloom.geometry.cloud import PointCloud, as_cloud
from voxloom.io.files import PathLike, atomic_path, existing_file
from voxloom.io.lidar_bin import read_bin
from voxloom.io.ply import read_ply, write_ply

READERS: dict[str, Callable[[Path], PointCloud]] = {".bin": read_bin, ".ply": read_ply}
WRITERS: dict[str, Callable[[Path, PointCloud], None]] = {".ply": write_ply}


def read_points(path: PathLike) -> PointCloud:
    """Every row of a cloud file, in the file's own coordinates."""
    path = existing_file(path)
    if path.suffix.lower() not in READERS:
        raise InputError(f"{path} is not a cloud format that voxloom reads. Use one of: {', '.join(READERS)}.")
    cloud = READERS[path.suffix.lower()](path)
    return replace(cloud, metadata={**cloud.metadata, "source": str(path)})


def check_writable(path: Path) -> None:
    """Refuse an output format before any work is done for it."""
    if path.suffix.lower() not in WRITERS:
        raise InputError(f"{path} is not a cloud format that voxloom writes. Use one of: {', '.join(WRITERS)}.")


def write_points(path: PathLike, cloud: Any) -> None:
    """Write a cloud, or an (N, 3) array, whole or not at all."""
    path = Path(path)
    check_writable(path)
    with atomic_path(path) as temporary:
        WRITERS[path.suffix.lower()](temporary, as_cloud(cloud))
