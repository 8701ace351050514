"""A map's folder: poses.txt, scans.csv, map.ply, report.html and, if asked for, mesh.ply."""

import re
from collections.abc import Sequence
from pathlib import Path

from voxloom.config import require
from voxloom.io.meshes import write_mesh
from voxloom.io.outputs import Outputs
from voxloom.io.points import write_points
from voxloom.io.text.poses import write_kitti_poses
from voxloom.io.text.table import write_rows
from voxloom.mapping.pipeline import Map
from voxloom.report.page import write_page
from voxloom.report.sections import Section

POSES, SCANS, CLOUD, MESH, PAGE = "poses.txt", "scans.csv", "map.ply", "mesh.ply", "report.html"


def map_outputs(out: Path, scans: Sequence[Path], *, mesh: bool, overwrite: bool) -> Outputs:
    """The claim on a map's files. An earlier map's mesh goes with it."""
    folders = {scan.parent.resolve() for scan in scans}
    require(
        folders.isdisjoint([out.resolve(), (out / "velodyne").resolve()]),
        f"{out} holds the scans, and the map's files would be taken for their own. Choose another --out.",
    )
    names = [POSES, SCANS, CLOUD, PAGE, *([MESH] if mesh else [])]
    return Outputs("map", [out / name for name in names], scans, overwrite=overwrite, others=re.escape(MESH))


def write_map(out: Path, found: Map, sections: Sequence[Section], *, mesh: bool) -> None:
    scans = enumerate(zip(found.names, found.statuses, strict=True))
    if mesh:
        write_mesh(out / MESH, found.mesh())
    write_rows(
        out / SCANS,
        ("row", "file", "status", "reason"),
        ([row, *scan, found.reasons.get(row, "")] for row, scan in scans),
    )
    write_kitti_poses(out / POSES, found.poses)
    write_points(out / CLOUD, found.cloud)
    write_page(out / PAGE, "voxloom: a map", sections)
