"""What every benchmark needs: interleaved timing, the real data's place, and a table of goals."""

import argparse
import os
import platform
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

DATA = Path(os.environ.get("VOXLOOM_DATA", Path(__file__).resolve().parents[2] / "shared" / "data"))

# getrusage would count the parent's peak too.
_MEASURED = """
import sys, time
from voxloom.cli.main import main
code = main(sys.argv[1:])
peak = next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(time.process_time(), int(peak) * 1024 / 1e9)
sys.exit(code)
"""


def arguments_of(description: str | None) -> argparse.ArgumentParser:
    """A script's parser, with the flag that the tests run every script with."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "--tiny", action="store_true", help="check the answers on small simulated data; times mean nothing"
    )
    return parser


def lidar_sweep(tiny: bool, path: Path = DATA / "semantickitti/sequences/00/velodyne/000000.bin") -> Any:
    """(N, 4) float32 positions in metres, and intensities: of a real sweep, or of a small simulated one."""
    import numpy as np

    from voxloom.datasets.simulated.lidar import Lidar
    from voxloom.datasets.simulated.streets import street_scan

    if not tiny:
        return np.fromfile(path, np.float32).reshape(-1, 4)
    cloud = street_scan(0, Lidar(beams=16, columns=120)).cloud
    return np.column_stack([cloud.xyz, cloud.fields["intensity"]]).astype(np.float32)


def best_times(
    calls: Mapping[str, Callable[[], object]], *, repeats: int = 7, clock: Callable[[], float] = time.perf_counter
) -> dict[str, float]:
    """The best time of each call, in seconds. Calls take turns, so that drift in the machine's speed hits all alike."""
    best = dict.fromkeys(calls, float("inf"))
    for repeat in range(repeats + 1):
        for name, call in calls.items():
            start = clock()
            call()
            if repeat:
                best[name] = min(best[name], clock() - start)
    return best


def run_command(*words: object) -> tuple[str, float, float]:
    """What a voxloom command prints in a process of its own, its CPU seconds and its peak gigabytes. Linux only."""
    output = subprocess.check_output([sys.executable, "-c", _MEASURED, *map(str, words)], text=True)
    text, _, last = output.rstrip().rpartition("\n")
    seconds, gigabytes = map(float, last.split())
    return text, seconds, gigabytes


def hardware() -> str:
    """The processor and how many of its cores there are."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    name = next((line.split(":")[1].strip() for line in lines if line.startswith("model name")), platform.machine())
    return f"{name}, {os.cpu_count()} cores"


def report(name: str, measured: float, goal: float | None = None, *, at_most: bool = False, note: str = "") -> None:
    """Print one figure beside its goal."""
    verdict = ""
    if goal is not None:
        met = measured <= goal if at_most else measured >= goal
        verdict = f"goal {'<=' if at_most else '>='} {goal:g}: {'met' if met else 'MISSED'}"
    print(f"{name:<58} {measured:8.3f}  {verdict:<22} {note}".rstrip(), flush=True)


def check(ours: Any, theirs: Any, tolerance: float = 1e-4) -> float:
    """The largest difference, relative to the largest value."""
    error = float((ours - theirs).detach().abs().max() / theirs.detach().abs().max())
    assert error <= tolerance, f"the answers differ by {error:.2g}"
    return error
