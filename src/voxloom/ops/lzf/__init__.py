"""LZF decompression, which compressed PCD files need."""

from voxloom.ops.lzf.function import decompress

__all__ = ["decompress"]
