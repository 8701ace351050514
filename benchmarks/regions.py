"""What regions cost beside a full-size MinkUNet pass, and how the memory of scoring grows with the pool.

Usage: python benchmarks/regions.py [--tiny]
"""

import os
import tempfile
import time
import tracemalloc
from collections.abc import Callable

import numpy as np
import psutil
import torch
from harness import DATA, arguments_of, best_times, hardware, lidar_sweep, report
from scipy.spatial import KDTree

from voxloom.datasets.segmentation.semantickitti import open_semantickitti
from voxloom.datasets.simulated.streets import CLASSES
from voxloom.engine.cursor import Cursor
from voxloom.geometry.cloud import PointCloud
from voxloom.label.acquisition.scores import AcquisitionScorer
from voxloom.label.acquisition.selection import Units
from voxloom.label.acquisition.strategies import SelectionSettings, parse_strategy
from voxloom.label.acquisition.supervoxels import (
    RegionSettings,
    compute_supervoxels,
    fit_regions,
    spread_out,
)
from voxloom.ops.spatial import surface_cues
from voxloom.segment.backbones.minkunet import NetworkSettings, build_network
from voxloom.segment.prediction.segmenter import Segmenter
from voxloom.segment.preprocessing import fit_preprocessing
from voxloom.segment.presets import PRESETS

PUBLISHED = RegionSettings(voxel_size=0.5, seed_spacing=10.0, weights=(1.0, 0.0, 0.0), min_points=100)


def untrained(settings: NetworkSettings, cloud: PointCloud, voxel_size: float) -> Segmenter:
    preprocessing = fit_preprocessing([cloud], voxel_size, ("z", "intensity"))
    return Segmenter(build_network(settings, preprocessing.channels, len(CLASSES)).eval(), preprocessing, CLASSES)


def check_cues(cloud: PointCloud) -> None:
    xyz = cloud.valid_metres()
    near = xyz[KDTree(xyz).query(xyz[::50], 50)[1]]
    near -= near.mean(axis=1, keepdims=True)
    spreads = np.linalg.eigvalsh(near.transpose(0, 2, 1) @ near)
    errors = np.abs(surface_cues(xyz, None)[0][::50] - spreads[:, 0] / spreads.sum(axis=1))
    assert np.quantile(errors, 0.995) < 1e-4, "surface variation differs from SciPy's"


def speed(cloud: PointCloud, sizes: RegionSettings) -> None:
    model = untrained(NetworkSettings(), cloud, 0.05)
    points = model.preprocessing.points(cloud)
    calls = {
        "network": lambda: model.run(points),
        "chosen": lambda: compute_supervoxels(cloud, sizes, True),
        "published": lambda: compute_supervoxels(cloud, PUBLISHED, True),
    }
    times = best_times(calls, repeats=2, clock=time.process_time)
    report("one full-size MinkUNet pass, s", times["network"], note=f"{len(cloud)} points")
    for name, settings in [("chosen", sizes), ("published", PUBLISHED)]:
        ids = compute_supervoxels(cloud, settings, True).ids
        note = f"{times[name]:.3f} s; {ids.max()} regions at {settings.seed_spacing} m hold {(ids > 0).mean():.0%}"
        report(
            f"regions and cues over that, {name} sizes", times[name] / times["network"], 0.3, at_most=True, note=note
        )


def memory(cloud: PointCloud, sizes: RegionSettings, read: Callable[[int], PointCloud]) -> None:
    """The same four scans, read afresh each time, so that the largest scan is the same in both pools."""
    model = untrained(PRESETS["minkunet-small"][1].model, cloud, 0.1)
    scorer = AcquisitionScorer(parse_strategy("redal"), sizes, SelectionSettings(), True, model)

    def survey(index: int) -> Units:
        scan = read(index % 4 * 10)
        return scorer.units(index, scan, np.zeros(int(scan.valid.sum()), bool))

    peaks, kept, resident = [], [], []
    for count in (4, 4, 40):  # The first fills the cache.
        tracemalloc.start()
        units = Units.join(Cursor().map(survey, count))
        peaks.append(tracemalloc.get_traced_memory()[1] / 1e6)
        tracemalloc.stop()
        kept.append(sum(each.nbytes for each in vars(units).values()) / 1e6)
        resident.append(psutil.Process().memory_info().rss / 1e6)
    report("extra peak of NumPy and Python, 40 scans over 4, MB", peaks[2] - peaks[1], note=f"of {peaks[1]:.0f} MB")
    report("extra scores and descriptors, MB", kept[2] - kept[1])
    report("extra resident memory afterwards, MB", resident[2] - resident[1], note=f"of {resident[1]:.0f} MB")


def main() -> None:
    tiny = arguments_of(__doc__).parse_args().tiny
    scans = [None] if tiny else open_semantickitti(DATA / "semantickitti").train

    def read(index: int) -> PointCloud:
        if tiny:
            return PointCloud(sweep[:, :3], fields={"intensity": sweep[:, 3]})
        return scans[index].read().cloud

    sweep = lidar_sweep(tiny)
    torch.set_num_threads(1)
    print(f"{hardware()}; one thread, CPU time")
    cloud = read(0)
    sizes = fit_regions(RegionSettings(), map(read, spread_out(range(len(scans)))))
    check_cues(cloud)
    with tempfile.TemporaryDirectory() as os.environ["VOXLOOM_CACHE"]:
        memory(cloud, sizes, read)
    speed(cloud, sizes)


if __name__ == "__main__":
    main()
