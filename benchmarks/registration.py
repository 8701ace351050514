"""Registration without training, beside KISS-Matcher with small_gicp and beside Open3D, on the same seeded pairs.

Usage: python benchmarks/registration.py [--seed N] [--peer-pairs N] [--open3d-pairs N] [--place-pairs N] [PART...]
       python benchmarks/registration.py --tiny
Everything runs on one thread and is timed in CPU seconds. The whole takes about ten minutes, most of it Open3D's.
"""

import os

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
if hasattr(os, "sched_setaffinity"):  # KISS-Matcher's TBB takes its thread count from here.
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

import argparse
import itertools
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import registration_peers as peers
from harness import best_times, hardware, report
from registration_pairs import Pair, different_places, other_pairs, street_pairs

from voxloom.register import align

Method = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, bool]]

_STREETS = {"level": (2, 1.0), "tumbled": (2, 1.0), "cropped": (4, 0.9)}
"""How many pairs each sequence gives, and the share to solve."""


@dataclass(frozen=True)
class Outcome:
    pair: str
    right: bool
    vouched: bool
    seconds: float
    errors: tuple[float, float]


def ours(source: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, bool]:
    result = align(source, target)
    return result.target_from_source, result.ok


def run(method: Method, pair: Pair) -> Outcome:
    start = time.process_time()
    pose, vouched = method(pair.source, pair.target)
    return Outcome(pair.name, pair.solved_by(pose), vouched, time.process_time() - start, pair.errors(pose))


def compare(title: str, pairs: Sequence[Pair], arguments: argparse.Namespace) -> dict[str, list[Outcome]]:
    """Each method's outcomes. Methods take turns, and a peer may get only the first few pairs."""
    methods = {
        "voxloom": (ours, len(pairs)),
        "KISS-Matcher": (peers.kiss_matcher, arguments.peer_pairs),
        "Open3D": (peers.open3d, arguments.open3d_pairs if pairs[0].truth is not None else 0),
    }
    outcomes: dict[str, list[Outcome]] = {}
    for (index, pair), (name, (method, most)) in itertools.product(enumerate(pairs), methods.items()):
        if index < most:
            outcomes.setdefault(name, []).append(run(method, pair))
    for name, each in outcomes.items():
        verdicts = f"{sum(o.vouched and o.right for o in each)} right and {wrong(each)} wrong called ok"
        print(
            f"{title}, {name}: {sum(o.right for o in each)} of {len(each)} right; "
            f"{'no verdict' if name == 'Open3D' else verdicts}; median {median_time(each):.3f} s"
        )
    return outcomes


def wrong(outcomes: Sequence[Outcome]) -> int:
    return sum(each.vouched and not each.right for each in outcomes)


def median_time(outcomes: Sequence[Outcome]) -> float:
    return statistics.median(each.seconds for each in outcomes)


def streets(kind: str, arguments: argparse.Namespace) -> None:
    repeats, goal = _STREETS[kind]
    outcomes = compare(
        kind, list(street_pairs(kind, 1 if arguments.tiny else repeats, arguments.seed, arguments.tiny)), arguments
    )
    mine, theirs = outcomes["voxloom"], outcomes.get("KISS-Matcher")
    missed = [each.pair for each in mine if not (each.right and each.vouched)]
    report(f"{kind}: share that is right and ok", 1 - len(missed) / len(mine), goal, note=", ".join(missed))
    report(f"{kind}: wrong poses called ok", wrong(mine), 0, at_most=True)
    assert not (arguments.tiny and (wrong(mine) or (missed and goal == 1))), missed
    if theirs:
        ratio = median_time(theirs) / median_time(mine[: len(theirs)])
        report(f"{kind}: KISS-Matcher's median time over ours", ratio, None if kind == "tumbled" else 3)


def places(arguments: argparse.Namespace) -> None:
    pairs = list(different_places(arguments.seed, arguments.tiny))
    order = np.random.default_rng(0).permutation(len(pairs))[: arguments.place_pairs]
    outcomes = compare("different places", [pairs[index] for index in order], arguments)
    report("different places called ok", wrong(outcomes["voxloom"]), 0, at_most=True)
    assert not (arguments.tiny and wrong(outcomes["voxloom"]))


def others(arguments: argparse.Namespace) -> None:
    outcomes = [run(ours, pair) for pair in other_pairs(4, arguments.seed)]
    for name in dict.fromkeys(each.pair for each in outcomes):
        group = [each for each in outcomes if each.pair == name]
        degrees, metres = np.max([each.errors for each in group], axis=0)
        note = f"worst {degrees:.2f} degrees, {1000 * metres:.1f} mm; median {median_time(group):.2f} s"
        report(f"{name}: share that is right and ok", np.mean([o.right and o.vouched for o in group]), 1, note=note)


def scaling(arguments: argparse.Namespace) -> None:
    """A street pair, and the same with each point replaced by ten within a few centimetres of it."""
    pair, rng = next(street_pairs("level", 1, arguments.seed, arguments.tiny)), np.random.default_rng(0)
    dense = [np.tile(xyz, (10, 1)) + rng.normal(0, 0.02, (10 * len(xyz), 3)) for xyz in (pair.source, pair.target)]

    def solve(source: np.ndarray, target: np.ndarray) -> None:
        pose, ok = ours(source, target)
        assert ok and pair.solved_by(pose)

    calls = {"once": lambda: solve(pair.source, pair.target), "tenfold": lambda: solve(*dense)}
    times = best_times(calls, repeats=1 if arguments.tiny else 2, clock=time.process_time)
    report("time for ten times the points", times["tenfold"] / times["once"], 12, at_most=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parts = {"places": places, "others": others, "scaling": scaling}
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join([*_STREETS, *parts])}")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--peer-pairs", type=int, default=100, help="the most pairs of a kind that KISS-Matcher gets")
    parser.add_argument("--open3d-pairs", type=int, default=100, help="likewise for Open3D")
    parser.add_argument("--place-pairs", type=int, default=55, help="how many pairs of different places")
    parser.add_argument("--tiny", action="store_true", help="check the answers on simulated streets, with no peer")
    arguments = parser.parse_args()
    print(hardware())
    if arguments.tiny:
        arguments.peer_pairs = arguments.open3d_pairs = 0
        del parts["others"]
    else:
        for pair in itertools.islice(other_pairs(1), 2):  # Load every kernel before anything is timed.
            ours(pair.source, pair.target)
    for part in arguments.parts or [*_STREETS, *parts]:
        streets(part, arguments) if part in _STREETS else parts[part](arguments)


if __name__ == "__main__":
    main()
