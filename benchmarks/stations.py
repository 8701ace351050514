"""`voxloom map` on shuffled tripod scans of simulated offices, with 1 mm of noise.

Usage: python benchmarks/stations.py [SHAPE]... [--seeds N...] [--tiny]
A station's error is the distance from its true position, with only the first station that is placed aligned.
"""

import math
import time
from dataclasses import replace

import numpy as np
from harness import arguments_of, hardware, report

from voxloom.datasets.simulated.lidar import Lidar
from voxloom.datasets.simulated.offices import TRIPOD, Office
from voxloom.mapping import build_map

SHAPES = {
    "straight": {"rooms": 3},
    "two-sided": {"rooms": 2, "both_sides": True},
    "corner": {"rooms": 2, "bends": [math.pi / 2]},
    "zigzag": {"rooms": 1, "bends": [0.9, -0.6]},
    "long": {"rooms": 7},
}


def measure(name: str, office: Office, lidar: Lidar = TRIPOD) -> tuple[int, float]:
    """Report one building. Returns how many stations were not placed for sure, and the worst error of the others."""
    order = np.random.default_rng(office.seed).permutation(len(office))
    scans, truth = [office.scan(index, lidar) for index in order], office.poses[order]
    start = time.process_time()
    found = build_map(scans)
    seconds, sure = time.process_time() - start, np.array(found.statuses) == "tracked"
    first = np.isfinite(found.poses[:, 0, 0]).argmax()
    errors = 1000 * np.linalg.norm((found.poses - np.linalg.inv(truth[first]) @ truth)[sure, :3, 3], axis=1)
    note = f"{sure.sum()} of {len(sure)} placed, {found.left_out:.4%} taken for moving, {seconds:.0f} CPU s"
    report(f"{name}: the worst station is off by, mm", errors.max(), 3, at_most=True, note=note)
    return int((~sure).sum()), float(errors.max())


def main() -> None:
    parser = arguments_of(__doc__)
    parser.add_argument("shapes", nargs="*", help=f"by default, all of {', '.join(SHAPES)}")
    parser.add_argument("--seeds", type=int, nargs="+", default=[100, 200], help="each picks sizes and furniture")
    arguments = parser.parse_args()
    if not set(arguments.shapes) <= set(SHAPES):
        parser.error(f"the shapes are {', '.join(SHAPES)}")
    print(hardware())
    if arguments.tiny:
        missing, worst = measure("one room", Office(0, rooms=1), replace(TRIPOD, beams=100, columns=300))
        assert not missing and worst < 3
        return
    results = []
    for shape in arguments.shapes or SHAPES:
        for seed in (each + list(SHAPES).index(shape) for each in arguments.seeds):
            results.append(measure(f"{shape}, seed {seed}", Office(seed, **SHAPES[shape])))
    report("stations that were not placed", sum(missing for missing, _ in results), 0, at_most=True)


if __name__ == "__main__":
    main()
