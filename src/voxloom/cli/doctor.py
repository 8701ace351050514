"""Describe the processor and the devices, compile the kernels ahead of their first use, and run their self-checks."""

import argparse


def configure(parser: argparse.ArgumentParser) -> None:
    text = "compile only for these of segment, label, register, map, reconstruct and shape (default: all)"
    parser.add_argument("systems", metavar="SYSTEM", nargs="*", help=text)
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(arguments: argparse.Namespace) -> None:
    from voxloom.cli.output import print_result
    from voxloom.diagnosis import check_kernels, chosen_systems, describe_machine
    from voxloom.errors import VoxloomError

    systems, machine = chosen_systems(arguments.systems), describe_machine()
    if not arguments.json:
        print_result(machine, as_json=False)
        print(flush=True)
    kernels, checks = check_kernels(systems)
    results = {"kernels": kernels, "self_checks": checks}
    print_result(machine | results if arguments.json else results, arguments.json)
    if failed := [name for name, outcome in (kernels | checks).items() if outcome.startswith("failed")]:
        raise VoxloomError(f"These failed: {', '.join(failed)}. Please report it, with what this command printed.")
