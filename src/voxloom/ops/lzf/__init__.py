"""LZF decompression, which compressed PCD files need."""
