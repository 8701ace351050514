"""What the flags of several commands have in common."""

import argparse
from pathlib import Path
from typing import Any

AXES = ("x", "y", "z", "-x", "-y", "-z")
MODEL_HELP = "a run folder, its model.safetensors, or hf://owner/name"


def given(arguments: argparse.Namespace, *names: str) -> dict[str, Any]:
    """Those of some flags that the user set."""
    return {name: value for name in names if (value := getattr(arguments, name, None)) is not None}


def add_overwrite_flag(parser: argparse.ArgumentParser, what: str = "replace files that exist already") -> None:
    parser.add_argument("--overwrite", action="store_true", help=what)


def add_device_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", metavar="cpu|cuda", help="where the network runs (default: a GPU if there is one)")


def add_precision_flag(parser: argparse.ArgumentParser) -> None:
    text = "a segmenter's arithmetic: float32, 16 bits where the hardware has them, or int8 on the CPU (default: full)"
    parser.add_argument("--precision", choices=("full", "mixed", "int8"), help=text)


def add_backbone_flag(parser: argparse.ArgumentParser) -> None:
    text = "the class of a model that was trained on a network of your own"
    parser.add_argument("--backbone", type=_class_place, metavar="FILE.py:Class", help=text)


def _class_place(text: str) -> str:
    """With a file's whole path, since workers may start in another folder."""
    place, _, name = text.rpartition(":")
    return f"{Path(place).absolute()}:{name}" if place.endswith(".py") else text
