"""Matching scans by local shape on the CPU: descriptors, and groups of matches that keep their distances."""

from voxloom.ops.matching.cpu import consistent_groups, shape_histograms

__all__ = ["consistent_groups", "shape_histograms"]
