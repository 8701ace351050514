"""What a scanner saw in each direction, and whether it saw through a point."""

from voxloom.ops.range_image.cpu import count_sightings, range_bounds

__all__ = ["count_sightings", "range_bounds"]
