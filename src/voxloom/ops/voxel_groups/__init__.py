"""Grouping points by voxel into a padded array, as detectors take them."""

from voxloom.ops.voxel_groups.function import VoxelGroups, group_points

__all__ = ["VoxelGroups", "group_points"]
