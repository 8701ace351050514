"""Adding sparse tensors whose cells differ."""

import torch

from voxloom.compat.spconv.core import SparseConvTensor
from voxloom.compat.spconv.unsupported import missing_from
from voxloom.errors import InputError

__all__ = ["sparse_add", "sparse_add_hash_based"]
__getattr__ = missing_from("spconv.pytorch.functional")


def sparse_add(*tensors: SparseConvTensor) -> SparseConvTensor:
    """The sum on the union of the cells. Where that is one operand's cells, its row order and stored maps are kept."""
    if len({(each.features.shape[1], each.batch_size, *each.spatial_shape) for each in tensors}) != 1:
        raise InputError("sparse_add needs tensors with the same channels, batch_size and spatial_shape.")
    largest, *others = sorted(tensors, key=lambda each: -len(each.indices))
    cells, cell_of_row = torch.cat([each.indices for each in (largest, *others)]).unique(dim=0, return_inverse=True)
    features = torch.cat([each.features for each in (largest, *others)])
    sums = features.new_zeros(len(cells), features.shape[1]).index_add_(0, cell_of_row, features)
    own = cell_of_row[: len(largest.indices)]
    if len(cells) == len(own) == len(own.unique()):
        return largest.replace_feature(sums[own])
    return SparseConvTensor(sums, cells, largest.spatial_shape, largest.batch_size)


sparse_add_hash_based = sparse_add
