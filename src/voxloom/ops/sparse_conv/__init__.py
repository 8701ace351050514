"""Sparse convolution over a kernel map."""

from voxloom.ops.sparse_conv.epilogue import Epilogue
from voxloom.ops.sparse_conv.function import can_fuse_epilogue, fused_conv, sparse_conv

__all__ = ["Epilogue", "can_fuse_epilogue", "fused_conv", "sparse_conv"]
