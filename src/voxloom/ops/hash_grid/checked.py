"""The Triton kernels of grid look-ups, once they have passed their self-check."""

from collections.abc import Iterator
from types import ModuleType

import torch
from torch import Tensor

from voxloom.ops.hash_grid import reference
from voxloom.ops.hash_grid.levels import volume_levels
from voxloom.ops.runtime import selfcheck


def _trial(gpu: ModuleType, device: torch.device) -> Iterator[tuple[Tensor, Tensor]]:
    random = torch.Generator().manual_seed(0)
    with torch.device("cpu"), torch.inference_mode(False), torch.enable_grad():
        levels, rows = volume_levels([2, 16], 6)
        table, points, gradient = (torch.rand(shape, generator=random) for shape in [(rows, 2), (50, 3), (8, 50, 4)])
        values = reference.expand(table.requires_grad_(), points, levels, 8)
        (adjoint,) = torch.autograd.grad(values, table, gradient)
    yield gpu.expand(table.detach().to(device), points.to(device), levels, 8), values.detach()
    yield gpu.spread(gradient.to(device), points.to(device), levels, rows), adjoint


gpu_kernels = selfcheck.gpu_kernels("voxloom.ops.hash_grid.gpu", "the hash grid", _trial)
