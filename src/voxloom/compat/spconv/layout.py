"""spconv's indices as voxloom's sites."""

import functools
import logging
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from voxloom.geometry.voxels import Sites
from voxloom.ops.kernel_map import Triple, box_of, repeated_rows, sorted_sites
from voxloom.ops.spatial import distinct_cells


@dataclass(frozen=True, eq=False)
class Repeats:
    """How rows share cells. spconv allows that, and mixing two scenes into one sample leads to it."""

    first: Tensor
    """(M,) the first row in each cell."""
    cell_of_row: Tensor
    """(N,)"""

    def summed(self, features: Tensor) -> Tensor:
        return features.new_zeros(len(self.first), features.shape[1]).index_add_(0, self.cell_of_row, features)


class Layout:
    """The distinct cells of an (N, 1 + ndim) tensor of indices, in three dimensions."""

    def __init__(self, indices: Tensor, sites: Sites, repeats: Repeats | None = None) -> None:
        self.indices, self.sites, self.repeats = indices, sites, repeats
        # Values cannot be compared on a GPU without waiting for it, so there a version counter stands for them.
        self._snapshot = indices.clone() if indices.is_cpu else None
        if not indices.is_cpu and indices.is_inference():
            with torch.inference_mode(False):  # Inference tensors have no counter, so layers hand on a copy that has.
                self.indices = indices.clone()
        self._version = None if indices.is_cpu else self.indices._version

    @classmethod
    def of(cls, indices: Tensor, shape: Sequence[int], batch_size: int) -> "Layout":
        padding = indices.new_zeros(len(indices), 3 - len(shape))
        sites = Sites(torch.cat([indices[:, :1], padding, indices[:, 1:]], dim=1).int().contiguous())
        (low, high), limits = box_of(sites), (batch_size, *in_three_dimensions(shape, 1))
        if len(indices) and (min(low) < 0 or any(top >= limit for top, limit in zip(high, limits, strict=True))):
            _warn_of_indices_out_of_bounds()
        if len(repeated_rows(sites)):
            first, cell_of_row = distinct_cells(sites.coords, box_of(sites))
            return cls(indices, sorted_sites(sites.coords[first], box_of(sites)), Repeats(first, cell_of_row))
        return cls(indices, sites)

    @classmethod
    def on(cls, sites: Sites, ndim: int) -> "Layout":
        return cls(torch.cat([sites.coords[:, :1], sites.coords[:, 4 - ndim :]], dim=1), sites)

    def describes(self, indices: Tensor) -> bool:
        """Whether these are still the indices: networks replace them, and some scale them in place."""
        if indices is not self.indices:
            return False
        return indices._version == self._version if self._snapshot is None else torch.equal(indices, self._snapshot)


def in_three_dimensions(values: Sequence[int], neutral: int) -> Triple:
    x, y, z = [neutral] * (3 - len(values)) + list(values)
    return x, y, z


@functools.cache
def _warn_of_indices_out_of_bounds() -> None:
    logging.getLogger(__name__).warning(
        "Some indices lie outside spatial_shape or batch_size. spconv's results for those are undefined, so the "
        "stand-in's may differ. Make spatial_shape larger than every index."
    )
