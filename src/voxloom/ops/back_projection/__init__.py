"""Spreading image features along their rays into a dense volume."""

from voxloom.ops.back_projection.function import back_project

__all__ = ["back_project"]
