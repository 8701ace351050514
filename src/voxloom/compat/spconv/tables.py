"""spconv's layers that branch and merge."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from voxloom.compat.spconv.base import SparseModule
from voxloom.compat.spconv.core import SparseConvTensor
from voxloom.compat.spconv.functional import sparse_add
from voxloom.compat.spconv.unsupported import missing_from
from voxloom.errors import InputError

__getattr__ = missing_from("spconv.pytorch.tables")


class ConcatTable(SparseModule):
    """The list of each child's output for one input."""

    def add(self, module: nn.Module) -> "ConcatTable":
        self.add_module(str(len(self._modules)), module)
        return self

    def forward(self, input: Any) -> list[Any]:
        return [module(input) for module in self._modules.values() if module is not None]


class JoinTable(SparseModule):
    """The concatenated channels of tensors on the same cells."""

    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        return _first_of_alike(self, input).replace_feature(torch.cat([each.features for each in input], dim=1))


class AddTable(SparseModule):
    """The sum of tensors on the same cells."""

    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        return sum(input[1:], _first_of_alike(self, input).shadow_copy())


class AddTableMisaligned(SparseModule):
    """The sum of tensors on different cells of one grid."""

    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        return sparse_add(*input)


def _first_of_alike(layer: nn.Module, tensors: Sequence[SparseConvTensor]) -> SparseConvTensor:
    if len({(len(each.indices), each.batch_size, *each.spatial_shape) for each in tensors}) != 1:
        raise InputError(f"{type(layer).__name__} needs tensors with the same indices, batch_size and spatial_shape.")
    return tensors[0]
