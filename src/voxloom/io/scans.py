"""Files that hold several scans."""

from collections.abc import Sequence

import numpy as np

from voxloom.geometry.cloud import PointCloud


def join_scans(scans: Sequence[PointCloud]) -> PointCloud:
    """One cloud, with the field `scan` counting from 0. What some scans lack is NaN there, and black for colours."""
    if len(scans) < 2:
        return scans[0] if scans else PointCloud(np.empty((0, 3)))
    colors = None
    if any(scan.colors is not None for scan in scans):
        colors = np.concatenate([np.zeros((len(s), 3), np.float32) if s.colors is None else s.colors for s in scans])
    fields = {
        name: np.concatenate([s.fields[name] if name in s.fields else np.full(len(s), np.nan, "f4") for s in scans])
        for name in dict.fromkeys(name for scan in scans for name in scan.fields)
    }
    fields["scan"] = np.repeat(np.arange(len(scans), dtype=np.int32), [len(scan) for scan in scans])
    return PointCloud(np.concatenate([scan.xyz for scan in scans]), colors, fields)
