"""Point clouds in any format, chosen by the file's suffix."""

import logging
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from voxloom.errors import InputError
from voxloom.geometry.cloud import PointCloud, as_cloud
from voxloom.geometry.mesh import Mesh
from voxloom.io.files import PathLike, existing_file, list_files
from voxloom.io.formats.e57 import read_e57
from voxloom.io.formats.las import read_las
from voxloom.io.formats.las_writer import write_las, write_laz
from voxloom.io.formats.lidar_bin import read_bin
from voxloom.io.formats.npy import is_part_of_a_scene, read_npy, write_npy
from voxloom.io.formats.pcd import read_pcd, write_pcd
from voxloom.io.formats.ply import read_ply, write_ply
from voxloom.io.formats.ptx import read_ptx
from voxloom.io.lossy_writes import write_and_compare
from voxloom.io.meshes import MESH_READERS, MESH_WRITERS, read_with, write_mesh
from voxloom.io.text.table import holds_points, read_table, write_csv

_log = logging.getLogger(__name__)

_TABLES = (".csv", ".txt", ".tsv", ".xyz", ".xyzn", ".xyzrgb", ".asc", ".pts")
_TAKE_COLUMNS = (*_TABLES, ".npy", ".bin")
_ANY_TEXT = (".csv", ".txt", ".tsv", ".asc")
_COMPANIONS = ("readme", "license", "licence", "calib", "poses", "times", "classes")

READERS: dict[str, Callable[..., PointCloud | Mesh]] = {
    ".ply": read_ply,
    ".pcd": read_pcd,
    ".las": read_las,
    ".laz": read_las,
    ".copc": read_las,
    ".e57": read_e57,
    ".ptx": read_ptx,
    **dict.fromkeys(_TABLES, read_table),
    ".npy": read_npy,
    ".bin": read_bin,
}
WRITERS: dict[str, Callable[[Path, PointCloud], None]] = {
    ".ply": write_ply,
    ".pcd": write_pcd,
    ".las": write_las,
    ".laz": write_laz,
    ".csv": write_csv,
    ".npy": write_npy,
}


def read_points(path: PathLike, *, columns: Sequence[str] | None = None) -> PointCloud:
    """Every row of a cloud file, or the vertices of a mesh, in the file's own coordinates.

    Args:
        path: The file.
        columns: The names of all the columns of a table, a `.npy` or a `.bin`, such as ("id", "y", "x", "z").
    """
    found = read_geometry(path, columns=columns)
    return found.vertices() if isinstance(found, Mesh) else found


def read_geometry(path: PathLike, *, columns: Sequence[str] | None = None) -> PointCloud | Mesh:
    """A mesh if the file has faces or is of a format for meshes alone, and otherwise a cloud."""
    path = existing_file(path)
    suffix = path.suffix.lower()
    if suffix in (".bag", ".mcap", ".db3"):
        raise InputError(f"{path} is a bag of many scans. Write them to a folder with `voxloom convert` first.")
    if suffix not in READERS | MESH_READERS:
        raise InputError(f"{path} is not a format that voxloom reads. Use one of: {', '.join(READERS | MESH_READERS)}.")
    return read_with((READERS | MESH_READERS)[suffix], path, *([columns] if suffix in _TAKE_COLUMNS else []))


def list_clouds(folder: Path) -> list[Path]:
    """A folder's cloud files in numeric order, without hidden files, or text such as notes and lists of names."""
    files = [each for each in list_files(folder, READERS) if not _is_text(each) or each.stem.lower() not in _COMPANIONS]
    files = [each for each in files if not is_part_of_a_scene(each)]
    tables = {path for path in files if not _is_text(path) or holds_points(existing_file(path))}
    series, suffixes = {_series(path) for path in tables}, {path.suffix for path in tables}
    clouds = []
    for path in files:
        # A scan that is empty or damaged is still one, and whoever reads it says so.
        if path in tables or _series(path) in series or (not path.stat().st_size and path.suffix in suffixes):
            clouds.append(path)
        else:
            _log.info("Passing over %s, which is not a table of points.", path)
    return clouds


def _is_text(path: Path) -> bool:
    return path.suffix.lower() in _ANY_TEXT


def _series(path: Path) -> str:
    """What the names of files like this one have in common."""
    return re.sub(r"[0-9]+", "0", path.name.lower())


def clouds_at(path: Path) -> list[Path]:
    """The file itself, or the clouds of a folder or of a KITTI sequence."""
    clouds = (list_clouds(path / "velodyne") or list_clouds(path)) if path.is_dir() else [existing_file(path)]
    if not clouds:
        below = (each for depth in ("*/", "*/*/", "*/*/*/") for each in sorted(path.glob(depth)))
        example = next((f", such as {each}" for each in below if list_files(each, READERS.keys() - _ANY_TEXT)), "")
        raise InputError(f"{path} holds no clouds ({', '.join(READERS)}). Name the folder that does{example}.")
    return clouds


def check_writable(path: PathLike, *, faces: bool = False) -> None:
    """Refuse an output format before any work is done for it. With `faces`, formats for meshes are allowed too."""
    path, known = Path(path), WRITERS | MESH_WRITERS if faces else WRITERS
    if path.suffix.lower() not in known or path.name.lower().endswith(".copc.laz"):
        kind = "format" if faces else "cloud format"
        raise InputError(f"{path} is not a {kind} that voxloom writes. Use one of: {', '.join(known)}.")


def write_points(path: PathLike, cloud: Any) -> None:
    """Write a cloud, or an (N, 3) array, whole or not at all. What the format cannot hold is named in a warning."""
    path, cloud = Path(path), cloud if isinstance(cloud, Mesh) else as_cloud(cloud)
    check_writable(path)
    write, read = WRITERS[path.suffix.lower()], READERS[path.suffix.lower()]
    write_and_compare(
        path, cloud, lambda to, each: write(to, each.vertices() if isinstance(each, Mesh) else each), read
    )


def write_geometry(path: PathLike, geometry: PointCloud | Mesh) -> None:
    """Write a mesh as a mesh where the format has faces, and anything else as a cloud."""
    if isinstance(geometry, Mesh) and Path(path).suffix.lower() in MESH_WRITERS:
        write_mesh(path, geometry)
    else:
        write_points(path, geometry)
