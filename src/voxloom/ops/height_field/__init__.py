"""Height fields on a grid, fitted to scattered points by local planes."""

from voxloom.ops.height_field.fields import HeightField, Raster, bounds_of, fit_planes, interpolate

__all__ = ["HeightField", "Raster", "bounds_of", "fit_planes", "interpolate"]
