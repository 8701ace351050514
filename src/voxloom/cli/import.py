"""Turn a checkpoint that a network's authors released into a model file. No code in the checkpoint is run."""

import argparse
from pathlib import Path

from voxloom.cli.flags import add_overwrite_flag

NAMES = (
    "ptv3-nuscenes",
    "ptv3-scannet",
    "ptv3-nuscenes-v1.6",
    "ptv3-scannet-v1.6",
    "litept-nuscenes",
    "litept-scannet",
    "spunet-nuscenes",
    "minkunet-semantickitti",
    "spvcnn-semantickitti",
    "atlas-scannet",
)
"""Listed here too, so that `--help` imports no network."""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", metavar="CHECKPOINT", help="a file, or one at hf://owner/name/path")
    parser.add_argument("--as", dest="name", metavar="NAME", required=True, help=f"one of: {', '.join(NAMES)}")
    parser.add_argument("--out", metavar="MODEL.safetensors", type=Path, required=True, help="the model file")
    add_overwrite_flag(parser)


def run(arguments: argparse.Namespace) -> None:
    from voxloom.importing.convert import import_checkpoint

    card = import_checkpoint(arguments.checkpoint, arguments.name, arguments.out, overwrite=arguments.overwrite)
    source = card["imported"]
    print(f"Wrote {arguments.out}: {source['as']}, with {len(card['classes'])} classes")
    print(f"Credit: {source['credit']}")
    print(f"Licence: {source['licence']}. The terms of its training data apply too: {source['data_terms']}")
