"""Small simulated data, and flags for a network to match."""

import numpy as np

from voxloom.datasets.simulated.lidar import Lidar
from voxloom.datasets.simulated.streets import CLASSES, street_scan

TINY = ["--model.stem", "8", "--model.encoder", "8,8,8,8", "--model.decoder", "8,8,8,16", "--batch-size", "2"]
TINY += ["--crop", "1500", "--voxel-size", "0.3", "--optimizer.lr", "0.02"]


def small_scan(seed):
    return street_scan(seed, Lidar(beams=16, columns=240))


def write_kitti(folder):
    """Simulated scans in SemanticKITTI's layout, with instance ids in the labels' high bits."""
    for seed, (sequence, frame) in enumerate([("00", 0), ("00", 1), ("09", 0), ("10", 5), ("08", 0), ("11", 0)]):
        scan, root = small_scan(seed), folder / "sequences" / sequence
        (root / "velodyne").mkdir(parents=True, exist_ok=True)
        rows = np.column_stack([scan.cloud.xyz, scan.cloud.fields["intensity"]])
        rows.astype("<f4").tofile(root / f"velodyne/{frame:06d}.bin")
        if sequence != "11":
            (root / "labels").mkdir(exist_ok=True)
            (CLASSES.to_ids(scan.labels, 0) + (504 << 16)).astype("<u4").tofile(root / f"labels/{frame:06d}.label")
    return folder
