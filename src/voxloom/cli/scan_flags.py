"""The flags of the commands that give scans to a segmentation model."""

import argparse
from typing import Any

from voxloom.cli.flags import AXES, given


def add_scan_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("what a segmentation model must know, where the scans do not say")
    group.add_argument(
        "--metres-per-unit", type=_metres_per_unit, metavar="NUMBER|foot|us-foot", help="or two, across and up: 1,foot"
    )
    group.add_argument("--up", choices=AXES, help="the vertical axis, such as y, or --up=-y")
    group.add_argument("--scanner", type=float, nargs=3, metavar=("X", "Y", "Z"), help="for a model of single sweeps")


def _metres_per_unit(text: str) -> float | tuple[float, ...]:
    units = tuple({"foot": 0.3048, "us-foot": 1200 / 3937}.get(part) or float(part) for part in text.lower().split(","))
    if len(units) > 2:
        raise ValueError(text)
    return units if len(units) == 2 else units[0]


def open_segmenter(arguments: argparse.Namespace) -> Any:
    """The model that the command names, told what those flags say; None if it names none."""
    from voxloom.config import require
    from voxloom.models import SEGMENTERS, open_model
    from voxloom.segment.prediction.conformity import Stated

    stated = given(arguments, "metres_per_unit", "up", "scanner")
    if not arguments.model:
        require(not stated, "--metres-per-unit, --up and --scanner are for a segmentation model. Add --model MODEL.")
        return None
    model = open_model(arguments.model, *SEGMENTERS)[0]
    model.stated = Stated(**stated)
    return model
