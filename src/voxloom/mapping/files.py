"""A map's folder: poses.txt, scans.csv, map.ply, report.html and, if asked for, mesh.ply."""

from collections.abc import Sequence
from pathlib import Path

from voxloom.errors import InputError
from voxloom.io.files import check_folder, refuse_overwrite
from voxloom.io.meshes import write_mesh
from voxloom.io.points import write_points
from voxloom.io.poses import write_kitti_poses
from voxloom.io.table import write_rows
from voxloom.mapping.pipeline import Map
from voxloom.report.page import write_page
from voxloom.report.sections import Section

POSES, SCANS, CLOUD, MESH, PAGE = "poses.txt", "scans.csv", "map.ply", "mesh.ply", "report.html"
_HEADER = ("row", "file", "status", "reason")


def check_out(out: Path, scans: Sequence[Path]) -> None:
    """Refuse, before any work, a folder that cannot be written or whose own files the map's would replace."""
    folders = {scan.parent.resolve() for scan in scans}
    if out.resolve() in folders or (out / "velodyne").resolve() in folders:
        raise InputError(
            f"{out} holds the scans, and the map's files would be taken for their own. Choose another --out."
        )
    for name in (POSES, SCANS, CLOUD, MESH, PAGE):
        refuse_overwrite(out / name, scans)
        if (out / name).exists() and not _holds_a_map(out):
            raise InputError(f"{out / name} is not from an earlier map, and would be lost. Choose another --out.")
    check_folder(out)


def _holds_a_map(out: Path) -> bool:
    return (out / SCANS).is_file() and (out / SCANS).read_bytes().startswith(",".join(_HEADER).encode())


def write_map(out: Path, found: Map, sections: Sequence[Section], *, mesh: bool) -> None:
    surface, scans = found.mesh() if mesh else None, enumerate(zip(found._names, found.statuses, strict=True))
    write_rows(out / SCANS, _HEADER, ([row, *scan, found.reasons.get(row, "")] for row, scan in scans))
    write_kitti_poses(out / POSES, found.poses)
    write_points(out / CLOUD, found.cloud)
    write_page(out / PAGE, "voxloom: a map", sections)
    (out / MESH).unlink(missing_ok=True)  # An earlier map's would pass for this one's.
    if surface:
        write_mesh(out / MESH, surface)
