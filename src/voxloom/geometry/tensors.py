"""Accepting NumPy arrays and tensors alike, where torch does the arithmetic."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from voxloom.errors import InputError


def as_tensor(values: Any, dtype: torch.dtype | None = None) -> Tensor:
    """A tensor that shares memory with `values` where it can. Read-only, reversed and big-endian arrays are copied."""
    if not isinstance(values, Tensor):
        array = np.asarray(values)
        values = torch.from_numpy(np.require(array, array.dtype.newbyteorder("="), ["C", "W", "A"]))
    return values if dtype is None else values.to(dtype)


def as_rows(values: Any, width: int, dtype: torch.dtype | None, name: str) -> Tensor:
    """`values` as an (N, width) tensor, or an error that calls it `name`."""
    tensor = as_tensor(values, dtype)
    if tensor.ndim != 2 or tensor.shape[1] != width:
        raise InputError(f"{name} must have shape (N, {width}), not {tuple(tensor.shape)}.")
    return tensor
