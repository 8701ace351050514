"""Exact distance to a triangle mesh, signed by its winding number."""

from voxloom.ops.mesh_distance.function import MeshDistance

__all__ = ["MeshDistance"]
