"""The flag of the commands that read clouds."""

import argparse


def add_columns_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--columns",
        type=lambda text: tuple(name.strip() for name in text.split(",")),
        metavar="NAMES",
        help="name every column of a table, .npy or .bin file, as in id,y,x,z,label; "
        "a table's axes take units, as in 'x (ft)'",
    )
