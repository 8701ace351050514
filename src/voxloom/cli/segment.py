"""Label scans. Every row and field is kept, and `prediction` is added: a class index, or -1 for an invalid point."""

import argparse
from pathlib import Path

from voxloom.cli.columns import add_columns_flag
from voxloom.cli.flags import AXES, MODEL_HELP, add_overwrite_flag, given, metres_per_unit


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    parser.add_argument("scans", metavar="SCAN", type=Path, nargs="+", help="cloud or mesh files, or folders of clouds")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE|DIR", help="its suffix picks the format")
    parser.add_argument("--tile-voxels", type=int, metavar="N", help="a tile's size; smaller tiles need less memory")
    add_columns_flag(parser)
    add_overwrite_flag(parser)
    scans = parser.add_argument_group("what the scans' files do not say")
    scans.add_argument("--metres-per-unit", type=metres_per_unit, metavar="NUMBER|foot|us-foot")
    scans.add_argument("--up", choices=AXES, help="the vertical axis, such as y, or --up=-y")
    scans.add_argument("--scanner", type=float, nargs=3, metavar=("X", "Y", "Z"), help="for a model of single sweeps")


def run(arguments: argparse.Namespace) -> None:
    from voxloom.engine.model_file import locate_model
    from voxloom.io.files import refuse_overwrite
    from voxloom.models import SEGMENTERS, open_model
    from voxloom.segment.conformity import Stated
    from voxloom.segment.files import Labelling, label_files, plan_outputs

    jobs = plan_outputs(arguments.scans, arguments.out, overwrite=arguments.overwrite)
    model, _ = open_model(arguments.model, *SEGMENTERS)
    refuse_overwrite(arguments.out, [locate_model(arguments.model)])
    stated = Stated(**given(arguments, "metres_per_unit", "up", "scanner"))
    totals = label_files(
        model, jobs, Labelling(stated=stated, **given(arguments, "columns", "tile_voxels", "overwrite"))
    )
    for (index, name), count in zip([*enumerate(model.classes.names), (-1, "unlabelled")], totals, strict=True):
        if count:
            print(f"{index:>4}  {count:>12,}  {name}")
    print(f"Wrote {jobs[0][1] if len(jobs) == 1 else f'{len(jobs)} files in {arguments.out}'}")
