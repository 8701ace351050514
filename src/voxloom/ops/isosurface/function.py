"""The surface where a sampled field has a given value."""

import math
from typing import Any

import torch
from torch import Tensor

from voxloom.errors import InputError
from voxloom.geometry.tensors import as_tensor
from voxloom.ops.isosurface import cpu, reference


def marching_cubes(values: Any, level: float = 0.0) -> tuple[Tensor, Tensor]:
    """Triangulate a level set. The surface is closed wherever it does not leave the array or meet unknown values.

    Args:
        values: (X, Y, Z) samples. Cells that touch NaN or infinity are unknown, and get no triangles.
        level: The value on the surface.

    Returns:
        (V, 3) vertices in index units, float64 for float64 values and otherwise float32; and (F, 3) int64 triangles,
        whose normals point towards larger values. Both are empty where nothing crosses the level.
    """
    values = as_tensor(values).detach()
    if values.ndim != 3:
        raise InputError(f"Marching cubes needs values of shape (X, Y, Z), not {tuple(values.shape)}.")
    if not math.isfinite(level):
        raise InputError(f"The level must be a finite number, not {level}.")
    values = values if values.dtype == torch.float64 else values.float()
    if min(values.shape) < 2:
        return values.new_empty(0, 3), values.new_empty(0, 3, dtype=torch.int64)
    return (cpu if values.device.type == "cpu" else reference).marching_cubes(values, float(level))
