"""Sparse convolution over a kernel map."""

from voxloom.ops.sparse_conv.epilogue import Finish
from voxloom.ops.sparse_conv.function import can_finish, finished_conv, sparse_conv

__all__ = ["Finish", "can_finish", "finished_conv", "sparse_conv"]
