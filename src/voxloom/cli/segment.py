"""Label scans. Every row and field is kept, and `prediction` is added: a class index, or -1 for an invalid point."""

import argparse
from pathlib import Path

from voxloom.cli.columns import add_columns_flag
from voxloom.cli.flags import MODEL_HELP, add_overwrite_flag, given
from voxloom.cli.scan_flags import add_scan_flags, open_segmenter


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    parser.add_argument("scans", metavar="SCAN", type=Path, nargs="+", help="cloud or mesh files, or folders of clouds")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE|DIR", help="its suffix picks the format")
    parser.add_argument("--tile-voxels", type=int, metavar="N", help="a tile's size; smaller tiles need less memory")
    parser.add_argument("--format", type=_suffix, metavar="laz|ply|label|...", help="of the files written to a folder")
    parser.add_argument(
        "--keep-classes",
        type=_class_numbers,
        metavar="N,...",
        help="a producer's ASPRS classes that stay, or none (default: those that the model does not give)",
    )
    parser.add_argument("--confidence", action="store_true", help="add the probability of each point's label")
    add_columns_flag(parser)
    add_overwrite_flag(parser)
    add_scan_flags(parser)


def _suffix(text: str) -> str:
    return text.lower().lstrip(".")


def _class_numbers(text: str) -> list[int]:
    parts = [] if text.lower() == "none" else text.replace(",", " ").split()
    if not all(part.isdecimal() and int(part) < 256 for part in parts):
        raise argparse.ArgumentTypeError(f"give class numbers up to 255, as in 7,9,17,18, or none; not {text!r}")
    return [int(part) for part in parts]


def run(arguments: argparse.Namespace) -> None:
    from voxloom.engine.model_file import locate_model
    from voxloom.io.files import refuse_overwrite
    from voxloom.segment.survey.files import Labelling, label_files, plan_outputs

    jobs = plan_outputs(arguments.scans, arguments.out, overwrite=arguments.overwrite, format=arguments.format)
    model = open_segmenter(arguments)
    refuse_overwrite(arguments.out, [locate_model(arguments.model)])
    totals = label_files(
        model, jobs, Labelling(**given(arguments, "columns", "tile_voxels", "keep_classes", "confidence", "overwrite"))
    )
    for (index, name), count in zip([*enumerate(model.classes.names), (-1, "unlabelled")], totals, strict=True):
        if count:
            print(f"{index:>4}  {count:>12,}  {name}")
    print(f"Wrote {jobs[0][1] if len(jobs) == 1 else f'{len(jobs)} files in {arguments.out}'}")
