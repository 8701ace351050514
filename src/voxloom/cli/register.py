"""Find the pose that puts SOURCE on TARGET, with no initial guess. Exits with 3, and says why, if there is none."""

import argparse
import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any

from voxloom.cli.columns import add_columns_flag
from voxloom.cli.flags import MODEL_HELP, add_overwrite_flag
from voxloom.cli.scan_flags import add_scan_flags, open_segmenter
from voxloom.errors import InputError, NoResultError

if TYPE_CHECKING:
    from voxloom.geometry.cloud import PointCloud
    from voxloom.geometry.mesh import Mesh
    from voxloom.register.classical.alignment import Alignment

_log = logging.getLogger(__name__)

_KEYS = (
    "ok",
    "target_from_source",
    "confidence",
    "reason",
    "overlap",
    "voxel_size",
    "method",
    "source_scale",
    "matrix",
)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", type=Path, help="the cloud or mesh that moves")
    parser.add_argument("target", metavar="TARGET", type=Path, help="the cloud or mesh that stays")
    parser.add_argument("--model", metavar="MODEL", help=f"a segmentation model or a SARNet: {MODEL_HELP}")
    parser.add_argument(
        "--out", type=Path, metavar="ALIGNED", help="write the moved source; the suffix picks the format"
    )
    parser.add_argument("--pose", type=Path, metavar="FILE", help="write the 4x4 pose as text")
    parser.add_argument("--report", type=Path, metavar="PAGE.html", help="write a before-and-after page")
    parser.add_argument("--initial", type=Path, metavar="FILE", help="a rough pose to try first")
    parser.add_argument("--local", action="store_true", help="only refine and verify: never search")
    parser.add_argument("--voxel-size", type=float, metavar="SIZE", help="in TARGET's units (default: from the data)")
    parser.add_argument("--drop", nargs="*", metavar="CLASS", help="classes to leave out (default: movable ones)")
    add_columns_flag(parser)
    add_overwrite_flag(parser)
    add_scan_flags(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(arguments: argparse.Namespace) -> None:
    from voxloom.engine.model_file import locate_model
    from voxloom.io.outputs import Outputs

    if arguments.drop is not None and not arguments.model:
        raise InputError("--drop names classes of a segmentation model. Add --model MODEL.")
    paths = [path for path in (arguments.out, arguments.pose, arguments.report) if path]
    aids = filter(None, [arguments.initial, arguments.model and locate_model(arguments.model)])
    clouds = arguments.source, arguments.target
    with Outputs("register", paths, clouds, overwrite=arguments.overwrite, also_reads=aids):
        result = _register(arguments)
    _show(result, arguments.json)
    if not result.ok:
        raise NoResultError(result.reason)


def _register(arguments: argparse.Namespace) -> "Alignment":
    from voxloom.geometry.mesh import Mesh
    from voxloom.io.points import check_writable, read_geometry, write_geometry
    from voxloom.io.text.poses import write_pose
    from voxloom.register.classical.alignment import align
    from voxloom.register.classical.search import FROM_INITIAL
    from voxloom.register.files import aligned, read_initial_pose, write_result_page

    source, target = (read_geometry(path, columns=arguments.columns) for path in (arguments.source, arguments.target))
    options = {"initial": read_initial_pose(arguments.initial, source, target)} if arguments.initial else {}
    if arguments.out:
        check_writable(arguments.out, faces=isinstance(source, Mesh))
    guidance = _guidance(arguments, source, target) if arguments.model else {}
    result = align(source, target, local=arguments.local, voxel_size=arguments.voxel_size, **options, **guidance)
    if result.ok and result.method != FROM_INITIAL and (arguments.initial or "hint" in guidance):
        _log.warning("%s led nowhere, so this pose comes from the global search.", arguments.initial or "SARNet's pose")
    if result.source_scale != 1:
        _log.info("The files are in different units, so the matrix also scales by %.9g.", result.source_scale)
    if result.ok and arguments.out:
        write_geometry(arguments.out, aligned(source, target, result))
    if result.ok and arguments.pose:
        write_pose(arguments.pose, result.matrix)
    if arguments.report:
        write_result_page(arguments.report, source, target, result)
    return result


def _guidance(
    arguments: argparse.Namespace, source: "PointCloud | Mesh", target: "PointCloud | Mesh"
) -> dict[str, Any]:
    """What a model adds to `align`: SARNet's pose, or a segmenter's labels without the movable classes."""
    from voxloom.models import SEGMENTERS, open_model
    from voxloom.register.classes import movable_classes, without
    from voxloom.register.classical.alignment import points_of

    model, card = open_model(arguments.model, *SEGMENTERS, "sarnet")
    if card["architecture"] == "sarnet" and (arguments.initial or arguments.drop is not None):
        raise InputError(f"{arguments.model} is a SARNet, which takes neither --initial nor --drop. Leave them out.")
    clouds = [points_of(each, vertices=True) for each in (source, target)]
    if not all(cloud.valid.any() for cloud in clouds):
        return {}
    if card["architecture"] == "sarnet":
        return {"hint": model.predict(*clouds)}
    model = open_segmenter(arguments)
    names = model.classes.names
    dropped = movable_classes(names, arguments.drop)
    _log.info("Matching within classes, and leaving out %s.", ", ".join(dropped) or "none")
    ours, theirs = (without(model.predict(cloud), names, dropped) for cloud in clouds)
    return {"source_labels": ours, "target_labels": theirs}


def _show(result: "Alignment", as_json: bool) -> None:
    """The matrix is printed with every digit: at a UTM northing, a rotation's ninth is a centimetre."""
    from voxloom.cli.output import print_result

    if as_json:
        print_result({key: getattr(result, key) for key in _KEYS}, as_json=True)
    elif result.ok:
        print_result({key: getattr(result, key) for key in ("confidence", "reason", "method")}, as_json=False)
        print("target_from_source")
        for row in result.matrix.tolist():
            print(" ".join(f"{value!r:>23}" for value in row))
