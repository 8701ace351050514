"""spconv's convolutions. `weight` is (out_channels, *kernel_size, in_channels)."""

import math
from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor, nn

from voxloom.compat.spconv import constants
from voxloom.compat.spconv.core import ConvAlgo, IndiceData, SparseConvTensor, expand_nd
from voxloom.compat.spconv.layout import Repeats
from voxloom.compat.spconv.unsupported import missing_from, refuse
from voxloom.compat.spconv.window import WindowLayer
from voxloom.errors import InputError
from voxloom.geometry.tracing import untraced
from voxloom.nn.fused import conv_norm, normalize
from voxloom.ops.kernel_map import KernelMap, identity_map
from voxloom.ops.sparse_conv import sparse_conv

__getattr__ = missing_from("spconv.pytorch.conv")


class SparseConvolution(WindowLayer):
    """Every kind of convolution. `algo`, `fp32_accum` and `large_kernel_fast_algo` change nothing."""

    bias: nn.Parameter | None

    def __init__(
        self,
        ndim: int,
        in_channels: int,
        out_channels: int,
        kernel_size: Any = 3,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        bias: bool = True,
        subm: bool = False,
        output_padding: Any = 0,
        transposed: bool = False,
        inverse: bool = False,
        indice_key: Hashable | None = None,
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        record_voxel_count: bool = False,
        act_type: Any = None,
        act_alpha: float = 0,
        act_beta: float = 0,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        counted = record_voxel_count and not subm and not inverse
        super().__init__(ndim, (kernel_size, stride, padding, dilation), indice_key, algo, counted, name)
        if groups != 1:
            refuse(f"groups={groups} (nor does spconv)")
        self.act_type, self.act_alpha, self.act_beta = act_type, act_alpha, act_beta
        if self.activation:
            self._activate(torch.empty(0))  # An unknown one is refused now.
        if min(in_channels, out_channels) < 1:
            raise InputError(f"Channel counts must be positive, not {in_channels} and {out_channels}.")
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.subm, self.transposed, self.inverse, self.fp32_accum = subm, transposed, inverse, fp32_accum
        self.output_padding = expand_nd(ndim, output_padding)
        self.conv1x1 = max(self.kernel_size) == 1 and (subm or max(self.stride) == 1)
        if self.conv1x1 and not subm and any(self.padding):
            raise InputError(f"With kernel_size 1 and stride 1, padding must be 0, not {padding}.")
        self.weight = nn.Parameter(
            torch.empty(out_channels, *self.kernel_size, in_channels, device=device, dtype=dtype)
        )
        self.register_parameter("bias", nn.Parameter(self.weight.new_empty(out_channels)) if bias else None)
        self.reset_parameters()
        self.register_load_state_dict_pre_hook(_convert_saved_layout)

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(math.prod(self.kernel_size) * self.in_channels)
        for parameter in self.parameters(recurse=False):
            nn.init.uniform_(parameter, -bound, bound)

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}, {super().extra_repr()}, bias={self.bias is not None}"

    def is_inverseable(self) -> bool:
        return self.indice_key is not None and not self.subm

    @untraced
    def forward(self, input: SparseConvTensor, add_input: SparseConvTensor | None = None) -> SparseConvTensor:
        out = self.convolve(input)
        if add_input is not None and not self.conv1x1:  # spconv's 1x1 layers ignore it.
            out = out + add_input
        return out.replace_feature(self._activate(out.features)) if self.activation else out

    @property
    def activation(self) -> str | None:
        """The name of the fused activation, which spconv's own example sets after construction."""
        name = getattr(self.act_type, "name", self.act_type)
        return None if name in (None, "None_") else str(name)

    def _activate(self, features: Tensor) -> Tensor:
        if self.activation == "ReLU":
            return features.relu()
        if self.activation == "LeakyReLU":
            return nn.functional.leaky_relu(features, self.act_alpha)
        if self.activation != "Sigmoid":
            refuse(f"act_type={self.act_type}; add the activation as a layer")
        return features.sigmoid()

    @untraced
    def convolve(self, x: SparseConvTensor, norm: nn.Module | None = None, relu: bool = False) -> SparseConvTensor:
        """The convolution, and then `norm` and a ReLU if given, as `SparseSequential` would apply them."""
        if self.conv1x1:
            self.check_input(x)
            # spconv reads a 1x1 weight's memory as (in, out), whatever its shape says, and checkpoints depend on that.
            out, weight, kernel_map = x, self.weight.reshape(1, self.in_channels, -1), identity_map(x.features)
        else:
            out, data = self.route(x)
            weight = self.weight.flatten(1, -2).permute(1, 2, 0)
            kernel_map = data.kernel_map.transposed() if self.inverse else data.kernel_map
            if data.source.repeats is not None:
                rows = self._with_repeats(x.features, weight, kernel_map, data)
                return out.replace_feature(rows if norm is None or not len(rows) else normalize(rows, norm, relu=relu))
        if norm is None or not len(out.indices):
            return out.replace_feature(sparse_conv(x.features, weight, kernel_map, self.bias))
        return out.replace_feature(conv_norm(x.features, weight, self.bias, kernel_map, norm, relu=relu))

    def _with_repeats(self, features: Tensor, weight: Tensor, kernel_map: KernelMap, data: IndiceData) -> Tensor:
        repeats = data.source.repeats
        assert repeats is not None
        if self.inverse:
            return sparse_conv(features, weight, kernel_map, self.bias).index_select(0, repeats.cell_of_row)
        if not self.subm:
            return sparse_conv(repeats.summed(features), weight, kernel_map, self.bias)
        rows = _submanifold_with_repeats(features, weight, kernel_map, repeats)
        return rows if self.bias is None else rows + self.bias.to(rows.dtype)


def _convert_saved_layout(layer: SparseConvolution, state: dict[str, Tensor], prefix: str, *_: object) -> None:
    """Bring a weight from the older layout that the user has named. Shapes alone cannot tell which one it has."""
    layout, saved = constants.SAVED_WEIGHT_LAYOUT, state.get(prefix + "weight")
    if layout in ("", "KRSC") or saved is None:
        return
    if layout not in ("RSKC", "RSCK"):
        raise InputError(f"SPCONV_SAVED_WEIGHT_LAYOUT must be KRSC, RSKC or RSCK, not {layout!r}.")
    channels = layer.out_channels, layer.in_channels
    if saved.shape == (*layer.kernel_size, *(channels if layout == "RSKC" else channels[::-1])):
        # Every version reads a 1x1 weight's memory as (in, out).
        moved = saved.reshape(layer.weight.shape) if layer.conv1x1 else saved.movedim(layout.index("K") - 4, 0)
        state[prefix + "weight"] = moved


def _submanifold_with_repeats(features: Tensor, weight: Tensor, kernel_map: KernelMap, repeats: Repeats) -> Tensor:
    """Follow spconv on the CPU: offsets before the centre carry every row to first rows, and later ones the reverse."""
    centre, cache = kernel_map.volume // 2, kernel_map.target.cache
    if "halves" not in cache:
        cache["halves"] = kernel_map.offsets(0, centre), kernel_map.offsets(centre + 1, kernel_map.volume)
    before = sparse_conv(repeats.summed(features), weight[:centre], cache["halves"][0])
    after = sparse_conv(features.index_select(0, repeats.first), weight[centre + 1 :], cache["halves"][1])
    own = (features.to(weight.dtype) @ weight[centre]).to(after.dtype)
    return (own + after.index_select(0, repeats.cell_of_row)).index_add_(0, repeats.first, before)


class _Regular(SparseConvolution):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        bias: bool = True,
        indice_key: Hashable | None = None,
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        record_voxel_count: bool = False,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
    ) -> None:
        shape = self.ndim, in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias
        super().__init__(
            *shape,
            transposed=self.transposed,
            indice_key=indice_key,
            algo=algo,
            fp32_accum=fp32_accum,
            record_voxel_count=record_voxel_count,
            name=name,
        )


class _Submanifold(SparseConvolution):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        bias: bool = True,
        indice_key: Hashable | None = None,
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
    ) -> None:
        shape = self.ndim, in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias
        super().__init__(*shape, subm=True, indice_key=indice_key, algo=algo, fp32_accum=fp32_accum, name=name)


class _Inverse(SparseConvolution):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        indice_key: Hashable,
        bias: bool = True,
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
    ) -> None:
        shape = self.ndim, in_channels, out_channels, kernel_size
        super().__init__(
            *shape, bias=bias, inverse=True, indice_key=indice_key, algo=algo, fp32_accum=fp32_accum, name=name
        )


class SubMConv1d(_Submanifold):
    ndim = 1


class SubMConv2d(_Submanifold):
    ndim = 2


class SubMConv3d(_Submanifold):
    ndim = 3


class SubMConv4d(_Submanifold):
    """Can be imported, as mmdetection3d needs, but not built."""

    ndim = 4


class SparseConv1d(_Regular):
    ndim = 1


class SparseConv2d(_Regular):
    ndim = 2


class SparseConv3d(_Regular):
    ndim = 3


class SparseConv4d(_Regular):
    """Can be imported, as mmdetection3d needs, but not built."""

    ndim = 4


class SparseInverseConv1d(_Inverse):
    ndim = 1


class SparseInverseConv2d(_Inverse):
    ndim = 2


class SparseInverseConv3d(_Inverse):
    ndim = 3


class SparseInverseConv4d(_Inverse):
    """Can be imported, as mmdetection3d needs, but not built."""

    ndim = 4


class SparseConvTranspose1d(_Regular):
    ndim = 1
    transposed = True


class SparseConvTranspose2d(_Regular):
    ndim = 2
    transposed = True


class SparseConvTranspose3d(_Regular):
    ndim = 3
    transposed = True


class SparseConvTranspose4d(_Regular):
    """Can be imported, as mmdetection3d needs, but not built."""

    ndim = 4
    transposed = True
