"""Place a run of raw scans, close its loops, and fuse it into a map without the things that moved."""

import argparse
from pathlib import Path

from voxloom.cli.columns import add_columns_flag
from voxloom.cli.flags import add_overwrite_flag
from voxloom.cli.scan_flags import add_scan_flags, open_segmenter


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("scans", metavar="SCANS", type=Path, nargs="+", help="a folder, or files in order of capture")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="for poses.txt, map.ply and report.html")
    parser.add_argument("--model", metavar="MODEL", help="a segmentation model, whose labels are voted across scans")
    parser.add_argument("--mesh", action="store_true", help="write mesh.ply too")
    parser.add_argument("--voxel-size", type=float, metavar="SIZE", help="in the scans' unit (default: from the data)")
    parser.add_argument("--deskew", action="store_true", help="deskew even where the sweeps cannot show the need")
    parser.add_argument("--no-loop-closure", action="store_true", help="leave the drift of odometry as it is")
    parser.add_argument("--keep-moving", action="store_true", help="keep points that other scans saw through")
    parser.add_argument(
        "--drop", nargs="+", default=(), metavar="CLASS", help="classes to leave out, besides what moved"
    )
    add_columns_flag(parser)
    add_overwrite_flag(parser)
    add_scan_flags(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(arguments: argparse.Namespace) -> None:
    from voxloom.cli.output import print_result
    from voxloom.mapping.files import PAGE, map_outputs, write_map
    from voxloom.mapping.page import map_sections, summary
    from voxloom.mapping.pipeline import build_map
    from voxloom.mapping.scans import Scans
    from voxloom.ops.runtime import keep_freed_memory

    keep_freed_memory()
    scans = Scans(arguments.scans, arguments.columns)
    options = {name: getattr(arguments, name) for name in ("voxel_size", "deskew", "keep_moving", "drop")}
    with map_outputs(arguments.out, scans.paths, mesh=arguments.mesh, overwrite=arguments.overwrite):
        model = open_segmenter(arguments)
        found = build_map(scans, model=model, loop_closure=not arguments.no_loop_closure, **options)
        write_map(arguments.out, found, map_sections(found), mesh=arguments.mesh)
    print_result({**summary(found), "report": arguments.out / PAGE}, arguments.json)
