"""The maximum over each output's inputs in a kernel map, for inference on the CPU."""

from voxloom.ops.max_pool.cpu import max_pool

__all__ = ["max_pool"]
