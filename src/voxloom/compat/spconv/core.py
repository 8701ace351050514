"""spconv's sparse tensor."""

import copy
import enum
import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from voxloom.compat.spconv.layout import Layout
from voxloom.compat.spconv.unsupported import missing_from, refuse
from voxloom.errors import InputError
from voxloom.ops.kernel_map import KernelMap

__getattr__ = missing_from("spconv.pytorch.core")


class ConvAlgo(enum.Enum):
    """Accepted for compatibility. Only max pooling depends on it."""

    Native = 0
    MaskImplicitGemm = 1
    MaskSplitImplicitGemm = 2


@dataclass(frozen=True, eq=False)
class IndiceData:
    """What a layer leaves in `indice_dict` under its `indice_key`."""

    source: Layout
    target: Layout
    kernel_map: KernelMap
    spatial_shape: list[int]
    out_spatial_shape: list[int]
    is_subm: bool
    ksize: list[int]
    stride: list[int]
    padding: list[int]
    dilation: list[int]

    @property
    def indices(self) -> Tensor:
        return self.source.indices

    @property
    def out_indices(self) -> Tensor:
        return self.target.indices


class SparseConvTensor:
    """(N, C) features at (N, 1 + ndim) integer indices, batch first, in a grid of `spatial_shape`."""

    def __init__(
        self,
        features: Tensor,
        indices: Tensor,
        spatial_shape: Sequence[int],
        batch_size: int,
        grid: Tensor | None = None,
        voxel_num: Tensor | None = None,
        indice_dict: dict[Hashable, IndiceData] | None = None,
        benchmark: bool = False,
        permanent_thrust_allocator: bool = False,
        enable_timer: bool = False,
        force_algo: ConvAlgo | None = None,
    ) -> None:
        if benchmark or enable_timer:
            refuse("benchmark=True" if benchmark else "enable_timer=True")
        if features.ndim != 2:
            raise InputError(f"features must have shape (N, C), not {tuple(features.shape)}.")
        if indices.shape[1:] != (len(spatial_shape) + 1,) or indices.is_floating_point():
            raise InputError(
                f"For a spatial_shape of {len(spatial_shape)} axes, indices must be (N, {len(spatial_shape) + 1}) "
                f"integers, batch first, not {tuple(indices.shape)} of {indices.dtype}."
            )
        self._features, self.indices = features, indices
        self.spatial_shape, self.batch_size = [int(size) for size in spatial_shape], int(batch_size)
        self.indice_dict = {} if indice_dict is None else indice_dict
        self.grid, self.voxel_num, self.benchmark, self.force_algo = grid, voxel_num, benchmark, force_algo
        # Other code copies these from one tensor to the next.
        self.benchmark_record: dict[str, Any] = {}
        self.thrust_allocator = self._timer = None
        self.cached_layout: Layout | None = None
        """Set by the layer that made this tensor. It may be stale, so read it through `layout_of`."""

    def __repr__(self) -> str:
        return f"SparseConvTensor[shape={self._features.shape}]"

    @property
    def features(self) -> Tensor:
        return self._features

    @features.setter
    def features(self, _: Tensor) -> None:
        raise InputError("As in spconv 2.x, features cannot be assigned. Use x = x.replace_feature(features).")

    @property
    def spatial_size(self) -> int:
        return math.prod(self.spatial_shape)

    @property
    def is_quantized(self) -> bool:
        return self._features.is_quantized

    @classmethod
    def from_dense(cls, x: Tensor) -> "SparseConvTensor":
        """The cells of a channels-last (B, ..., C) grid that have a non-zero feature."""
        occupied = (x != 0).any(dim=-1)
        return cls(x[occupied], occupied.nonzero().int().contiguous(), x.shape[1:-1], len(x))

    def dense(self, channels_first: bool = True) -> Tensor:
        """(B, C, ...) or (B, ..., C), with zeros in empty cells."""
        channels = self._features.shape[1]
        batch, *cells = self.indices.to(self._features.device).long().T
        if channels_first:
            grid = self._features.new_zeros(self.batch_size, channels, *self.spatial_shape)
            grid[(batch, slice(None), *cells)] = self._features
            return grid
        grid = self._features.new_zeros(self.batch_size, *self.spatial_shape, channels)
        return grid.index_put_((batch, *cells), self._features)

    def shadow_copy(self) -> "SparseConvTensor":
        """A new tensor that shares every member."""
        return copy.copy(self)

    def replace_feature(self, feature: Tensor) -> "SparseConvTensor":
        """The same cells and cached maps, with other features."""
        out = self.shadow_copy()
        out._features = feature
        return out

    def select_by_index(self, valid_indices: Tensor) -> "SparseConvTensor":
        """Some of the rows, without the stored maps."""
        out = self.replace_feature(self._features[valid_indices])
        out.indices, out.indice_dict = self.indices[valid_indices], {}
        return out

    def find_indice_pair(self, key: Hashable | None) -> IndiceData | None:
        return None if key is None else self.indice_dict.get(key)

    def minus(self) -> "SparseConvTensor":
        return self.replace_feature(-self._features)

    def __add__(self, other: "SparseConvTensor | Tensor") -> "SparseConvTensor":
        return self.replace_feature(self._features + (other.features if isinstance(other, SparseConvTensor) else other))

    __radd__ = __add__


def layout_of(x: SparseConvTensor) -> Layout:
    """The cached layout of a tensor's indices as they are now."""
    if x.cached_layout is None or not x.cached_layout.describes(x.indices):
        x.cached_layout = Layout.of(x.indices, x.spatial_shape, x.batch_size)
    return x.cached_layout


def expand_nd(ndim: int, value: Any) -> list[int]:
    """One integer for each axis."""
    values = torch.as_tensor(value, device="cpu").tolist()
    values = values if isinstance(values, list) else [values] * ndim
    if len(values) != ndim or any(each != int(each) for each in values):
        raise InputError(f"Expected an integer or {ndim} of them, not {value!r}.")
    return [int(each) for each in values]
