"""A map's folder."""

import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from voxloom.config import require
from voxloom.io.meshes import write_mesh
from voxloom.io.outputs import Outputs
from voxloom.io.points import write_points
from voxloom.io.text.poses import write_kitti_poses, write_tum_poses
from voxloom.io.text.table import write_rows
from voxloom.mapping.laz import write_map_laz
from voxloom.mapping.pipeline import Map
from voxloom.report.page import write_page
from voxloom.report.sections import Section

POSES, SCANS, CLOUD, MESH, PAGE = "poses.txt", "scans.csv", "map.ply", "mesh.ply", "report.html"
TIMED_POSES, LAZ, LINKS = "poses_tum.txt", "map.laz", "links.csv"


def map_outputs(out: Path, scans: Sequence[Path], *, mesh: bool, overwrite: bool) -> Outputs:
    """The claim on a map's files. An earlier map's mesh and links go with it."""
    folders = {scan.parent.resolve() for scan in scans}
    require(
        folders.isdisjoint([out.resolve(), (out / "velodyne").resolve()]),
        f"{out} holds the scans, and the map's files would be taken for their own. Choose another --out.",
    )
    names = [POSES, TIMED_POSES, SCANS, CLOUD, LAZ, PAGE, *([MESH] if mesh else [])]
    others = "|".join(map(re.escape, (MESH, LINKS)))
    return Outputs("map", [out / name for name in names], scans, overwrite=overwrite, others=others)


def write_map(out: Path, found: Map, sections: Sequence[Section], *, mesh: bool, every_point: bool = False) -> None:
    scans = enumerate(zip(found.names, found.statuses, strict=True))
    if mesh:
        write_mesh(out / MESH, found.mesh())
    write_rows(
        out / SCANS,
        ("row", "file", "status", "reason"),
        ([row, *scan, found.reasons.get(row, "")] for row, scan in scans),
    )
    write_kitti_poses(out / POSES, found.poses)
    write_tum_poses(
        out / TIMED_POSES,
        range(0, 10**9 * len(found.poses), 10**9) if found.times is None else found.times,
        found.poses,
    )
    if found.links:
        header = "row_a", "row_b", "overlap", "rms", "misclosure", "used"
        write_rows(out / LINKS, header, ([*link[:-1], int(link.used)] for link in found.links))

    # Compressing leaves a thread free for the rest.
    with ThreadPoolExecutor(1) as pool:
        rest = (
            pool.submit(write_points, out / CLOUD, found.cloud),
            pool.submit(write_page, out / PAGE, "voxloom: a map", sections),
        )
        write_map_laz(out / LAZ, found, every_point=every_point)
        for each in rest:
            each.result()
