"""Matching scans by local shape on the CPU: descriptors, planar patches, and matches that keep their distances."""

from voxloom.ops.matching.balls import Planes, ball_planes
from voxloom.ops.matching.cpu import consistent_groups, shape_histograms

__all__ = ["Planes", "ball_planes", "consistent_groups", "shape_histograms"]
