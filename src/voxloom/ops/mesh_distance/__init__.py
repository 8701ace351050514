"""Exact distance to a triangle mesh, signed by its winding number."""
