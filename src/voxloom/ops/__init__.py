"""Tuned operations. Each has a plain reference, and returns its result on the device of its input."""

from voxloom.lazy import exports

__getattr__, __all__ = exports(
    __name__,
    {
        "marching_cubes": "isosurface",
        "MeshDistance": "mesh_distance",
        "voxelize": "spatial",
        "points_to_voxels": "point_voxel",
        "voxels_to_points": "point_voxel",
    },
)
