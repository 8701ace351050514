"""What convolution and pooling share: a window, the cells that it outputs, and `indice_key`."""

from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor

from voxloom.compat.spconv.base import SparseModule
from voxloom.compat.spconv.core import ConvAlgo, IndiceData, SparseConvTensor, expand_nd, layout_of
from voxloom.compat.spconv.layout import Layout, in_three_dimensions
from voxloom.compat.spconv.ops import get_conv_output_size, get_deconv_output_size
from voxloom.compat.spconv.unsupported import refuse
from voxloom.errors import InputError
from voxloom.nn.convolution import centred_window
from voxloom.ops.kernel_map import Window, build_map, reached_sites, submanifold_map

_VOXEL_COUNT = "max_num_voxels_during_training"


class WindowLayer(SparseModule):
    """A layer whose outputs each read a window of cells."""

    ndim: int
    subm = transposed = inverse = False

    def __init__(
        self,
        ndim: int,
        window: tuple[Any, Any, Any, Any],
        indice_key: Hashable | None,
        algo: ConvAlgo | None,
        record_voxel_count: bool,
        name: str | None,
    ) -> None:
        super().__init__(name)
        if ndim not in (1, 2, 3):
            refuse(f"{type(self).__name__} in {ndim} dimensions")
        self.ndim, self.indice_key, self.algo, self.record_voxel_count = ndim, indice_key, algo, record_voxel_count
        self.kernel_size, self.stride, self.padding, self.dilation = (expand_nd(ndim, each) for each in window)
        self.output_padding = [0] * ndim
        if min(self.kernel_size + self.stride + self.dilation) < 1 or min(self.padding) < 0:
            raise InputError(f"kernel_size, stride and dilation must be positive, and padding not negative: {window}.")
        if record_voxel_count:
            self.register_buffer(_VOXEL_COUNT, torch.zeros(1, dtype=torch.int32))
            self.register_load_state_dict_pre_hook(_default_voxel_count)

    def extra_repr(self) -> str:
        names = ("kernel_size", "stride", "padding", "dilation", "indice_key")
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in names)

    def get_max_num_voxels(self) -> Tensor | None:
        return self._buffers.get(_VOXEL_COUNT)

    def route(self, x: SparseConvTensor) -> tuple[SparseConvTensor, IndiceData]:
        """The output, still with the input's features, and the pairs that fill it."""
        self.check_input(x)
        out, data = x.shadow_copy(), x.find_indice_pair(self.indice_key)
        out.indice_dict = dict(x.indice_dict)
        if data is not None or self.inverse:
            data = self._check_reuse(x, data)
        else:
            data = self._same_cells(x) if self.subm else self._new_cells(x)
            if self.indice_key is not None:
                out.indice_dict[self.indice_key] = data
        out.cached_layout = data.source if self.inverse else data.target
        out.indices = out.cached_layout.indices
        out.spatial_shape = list(data.spatial_shape if self.inverse else data.out_spatial_shape)
        if (most := self.get_max_num_voxels()) is not None:
            most.clamp_(min=len(out.indices))
        return out, data

    def check_input(self, x: SparseConvTensor) -> None:
        """Raise an error that names the layer if it cannot take this tensor."""
        name = type(self).__name__
        if not isinstance(x, SparseConvTensor):
            raise InputError(
                f"{name} takes the stand-in's SparseConvTensor, not {type(x).__module__}.{type(x).__name__}."
            )
        if x.is_quantized:
            refuse("int8 quantisation")
        if len(x.spatial_shape) != self.ndim:
            raise InputError(f"{name} takes {self.ndim} spatial axes, but spatial_shape is {x.spatial_shape}.")
        if len(x.features) != len(x.indices) or x.features.device != x.indices.device:
            raise InputError(
                f"{name} got {len(x.features)} rows of features on {x.features.device}, "
                f"but {len(x.indices)} rows of indices on {x.indices.device}."
            )

    def _check_reuse(self, x: SparseConvTensor, data: IndiceData | None) -> IndiceData:
        subject = f"{type(self).__name__} with indice_key {self.indice_key!r}"
        if data is None or (self.inverse and data.is_subm):
            raise InputError(f"{subject} needs an earlier SparseConv or pooling layer with that key.")
        if not self.inverse and not (self.subm and data.is_subm):
            raise InputError(f"{subject}: that key is taken. Only submanifold layers can share one.")
        comparisons = [
            ("kernel_size", self.kernel_size, data.ksize),
            ("dilation", data.dilation if self.inverse else self.dilation, data.dilation),
            ("spatial_shape", list(x.spatial_shape), data.out_spatial_shape),
            ("row count", len(x.indices), len(data.out_indices)),
        ]
        for what, ours, stored in comparisons:
            if ours != stored:
                raise InputError(f"{subject} has {what} {ours}, but the layer that stored the key had {stored}.")
        return data

    def _same_cells(self, x: SparseConvTensor) -> IndiceData:
        """As in spconv, the window is centred whatever `stride` and `padding` say."""
        window = centred_window(in_three_dimensions(self.kernel_size, 1), in_three_dimensions(self.dilation, 1))
        layout, shape = layout_of(x), list(x.spatial_shape)
        return IndiceData(layout, layout, submanifold_map(layout.sites, window), shape, shape, True, *self._geometry())

    def _new_cells(self, x: SparseConvTensor) -> IndiceData:
        source, shape = layout_of(x), self._output_shape(x)
        size, stride, gap = (in_three_dimensions(each, 1) for each in (self.kernel_size, self.stride, self.dilation))
        window = Window(size, stride, in_three_dimensions(self.padding, 0), gap)
        sites = reached_sites(source.sites, window, in_three_dimensions(shape, 1), transposed=self.transposed)
        if self.transposed:
            kernel_map = build_map(sites, source.sites, window).transposed()
        else:
            kernel_map = build_map(source.sites, sites, window)
        target = Layout.on(sites, self.ndim)
        return IndiceData(source, target, kernel_map, list(x.spatial_shape), shape, False, *self._geometry())

    def _geometry(self) -> tuple[list[int], list[int], list[int], list[int]]:
        return self.kernel_size, self.stride, self.padding, self.dilation

    def _output_shape(self, x: SparseConvTensor) -> list[int]:
        sizes = x.spatial_shape, *self._geometry()
        shape = get_deconv_output_size(*sizes, self.output_padding) if self.transposed else get_conv_output_size(*sizes)
        if min(shape) < 1:
            raise InputError(f"{self} shrinks spatial_shape {x.spatial_shape} to {shape}. Use a larger spatial_shape.")
        return shape


def _default_voxel_count(layer: WindowLayer, state: dict[str, Tensor], prefix: str, *_: object) -> None:
    state.setdefault(prefix + _VOXEL_COUNT, torch.zeros(1, dtype=torch.int32))
