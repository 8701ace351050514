"""Batch normalisation of rows in training, with the residual and the ReLU that follow it."""

from voxloom.ops.batch_norm.function import Normalize

__all__ = ["Normalize"]
