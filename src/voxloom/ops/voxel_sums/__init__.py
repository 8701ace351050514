"""Adding a placed scan to the running sums of a map's voxels."""

from voxloom.ops.voxel_sums.cpu import add_points
from voxloom.ops.voxel_sums.reference import KEPT, MOVING, OFFSET, RAY, VALUES

__all__ = ["KEPT", "MOVING", "OFFSET", "RAY", "VALUES", "add_points"]
