"""The flag of the commands that read bags."""

import argparse


def add_topic_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--topic", metavar="NAME", help="a bag's topic of clouds, if it has several")
