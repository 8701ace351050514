"""The Triton kernels of grid look-ups, once they have passed their self-check."""

from collections.abc import Iterator
from types import ModuleType

import torch
from torch import Tensor

from voxloom.ops.hash_grid import reference
from voxloom.ops.hash_grid.levels import volume_levels
from voxloom.ops.runtime import selfcheck
from voxloom.ops.runtime.kernel_cache import announce_compiling

_POINTS = 150
"""More than one program's worth, and no multiple of that."""


def _trial(gpu: ModuleType, device: torch.device, terms: int, features: int) -> Iterator[tuple[Tensor, Tensor]]:
    """Triton compiles a kernel for each count of terms and of features, so each is checked as it comes into use."""
    announce_compiling(f"hash_grid for {terms} terms of {features} features on the GPU")
    random = torch.Generator().manual_seed(0)
    with torch.device("cpu"), torch.inference_mode(False), torch.enable_grad():
        levels, rows = volume_levels([2, 16], 6)
        shapes = (rows, features), (_POINTS, 3), (terms, _POINTS, len(levels) * features)
        table, points, gradient = (torch.rand(shape, generator=random) for shape in shapes)
        values = reference.expand(table.requires_grad_(), points, levels, terms)
        (adjoint,) = torch.autograd.grad(values, table, gradient)
    yield gpu.expand(table.detach().to(device), points.to(device), levels, terms), values.detach()
    yield gpu.spread(gradient.to(device), points.to(device), levels, rows), adjoint


gpu_kernels = selfcheck.gpu_kernels("voxloom.ops.hash_grid.gpu", "the hash grid", _trial)
