"""Saying what a written file lacks."""

import logging
from collections.abc import Sequence
from pathlib import Path

from voxloom.geometry.cloud import PointCloud

_log = logging.getLogger(__name__)

_WITH_UNITS = (".ply", ".pcd", ".las", ".laz")
_WITH_CRS = (".las", ".laz")
_WITH_FINE_COLORS = (".las", ".laz", ".npy", ".obj", ".stl")


def report_losses(path: Path, cloud: PointCloud, lost: Sequence[str]) -> None:
    """Warn of what a writer dropped, and of what its format has no place for."""
    suffix, lost = path.suffix.lower(), list(lost)
    if cloud.metadata.get("crs") and suffix not in _WITH_CRS:
        lost.append(f"the coordinate system ({cloud.metadata['crs']})")
    if (cloud.unit_lengths != 1).any() and suffix not in _WITH_UNITS:
        lost.append("the unit of length, which is not the metre")
    if cloud.colors is not None and cloud.metadata.get("color_top", 255) > 255 and suffix not in _WITH_FINE_COLORS:
        lost.append("the low 8 bits of 16-bit colours")
    if lost:
        _log.warning("%s cannot hold these, so they were dropped: %s.", path, "; ".join(lost))
    if unread := cloud.metadata.get("unread"):
        _log.warning("voxloom does not read these from %s, so %s lacks them: %s.", cloud.name, path, "; ".join(unread))
