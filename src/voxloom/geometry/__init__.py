"""The core types: clouds, meshes, cameras, sparse voxels and rigid transforms."""
