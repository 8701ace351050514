"""Sparse convolutions. Each equals its dense counterpart at the cells that it outputs."""

import math
from collections.abc import Sequence
from numbers import Integral

import torch
from torch import nn

from voxloom.errors import InputError
from voxloom.geometry.tracing import untraced
from voxloom.geometry.voxels import Sites, SparseVoxels
from voxloom.ops.kernel_map import KernelMap, Triple, Window, build_map, identity_map, strided_map, submanifold_map
from voxloom.ops.sparse_conv import sparse_conv

Size = int | Sequence[int]
Route = tuple[tuple[Sites, ...], KernelMap]


def triple(value: Size, name: str) -> Triple:
    """One positive integer for each axis."""
    values = list(value) if isinstance(value, Sequence) else [value] * 3
    if len(values) != 3 or not all(isinstance(each, Integral) and int(each) > 0 for each in values):
        raise InputError(f"{name} must be a positive integer or three of them, not {value!r}.")
    return int(values[0]), int(values[1]), int(values[2])


def centred_window(kernel_size: Size, dilation: Size) -> Window:
    """The window of a submanifold layer, whose middle offset is the output cell itself."""
    size, gap = triple(kernel_size, "kernel_size"), triple(dilation, "dilation")
    if not all(k % 2 for k in size):
        raise InputError(f"A submanifold kernel needs a centre, so kernel_size must be odd, not {kernel_size}.")
    x, y, z = (k // 2 * d for k, d in zip(size, gap, strict=True))
    return Window(size, padding=(x, y, z), dilation=gap)


def strided_window(kernel_size: Size, stride: Size) -> Window:
    """A window that is centred, as nearly as it can be, on the cells that an output is the parent of."""
    size, step = triple(kernel_size, "kernel_size"), triple(stride, "stride")
    x, y, z = (max(0, (k - s + 1) // 2) for k, s in zip(size, step, strict=True))
    return Window(size, step, (x, y, z))


class Convolution(nn.Module):
    """`weight` is (offsets, in_channels, out_channels), with offsets running over x, y, z and z fastest."""

    def __init__(self, in_channels: int, out_channels: int, window: Window, bias: bool) -> None:
        super().__init__()
        if in_channels < 1 or out_channels < 1:
            raise InputError(f"Channel counts must be positive, not {in_channels} and {out_channels}.")
        self.in_channels, self.out_channels, self.window = in_channels, out_channels, window
        self.weight = nn.Parameter(torch.empty(window.volume, in_channels, out_channels))
        self.bias = nn.Parameter(torch.empty(out_channels)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(self.window.volume * self.in_channels)
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -bound, bound)

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}, kernel_size={self.window.size}, stride={self.window.stride}"

    def route(self, x: SparseVoxels) -> Route:
        """The levels of the output, and the map onto it."""
        raise NotImplementedError

    @untraced
    def forward(self, x: SparseVoxels) -> SparseVoxels:
        return self._convolve(x, *self.route(x))

    def _convolve(self, x: SparseVoxels, levels: tuple[Sites, ...], kernel_map: KernelMap) -> SparseVoxels:
        return SparseVoxels.on(levels, sparse_conv(x.features, self.weight, kernel_map, self.bias))


class SubmanifoldConv3d(Convolution):
    """A submanifold sparse convolution: its outputs are the input's own cells, in the same order.

    Args:
        in_channels: The width of the input's (N, in_channels) features.
        out_channels: The width of the output's (N, out_channels) features.
        kernel_size: In cells: one odd integer, or one each for x, y and z.
        dilation: The step between the cells that the kernel reads, likewise.
        bias: Whether a learned (out_channels,) bias is added.
    """

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: Size = 3, *, dilation: Size = 1, bias: bool = True
    ) -> None:
        super().__init__(in_channels, out_channels, centred_window(kernel_size, dilation), bias)

    def route(self, x: SparseVoxels) -> Route:
        if self.window.volume == 1:
            return x.levels, identity_map(x.features)
        return x.levels, submanifold_map(x.sites, self.window)


class StridedConv3d(Convolution):
    """A downsampling convolution onto the sorted cells `floor(coords / stride)`.

    Args:
        in_channels: The width of the input's (N, in_channels) features.
        out_channels: The width of the output's (M, out_channels) features.
        kernel_size: In input cells: one integer, or one each for x, y and z.
        stride: Input cells to an output cell, likewise. The padding is `(kernel_size - stride + 1) // 2`.
        bias: Whether a learned (out_channels,) bias is added.
    """

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: Size = 2, *, stride: Size = 2, bias: bool = True
    ) -> None:
        super().__init__(in_channels, out_channels, strided_window(kernel_size, stride), bias)

    def route(self, x: SparseVoxels) -> Route:
        coarse, kernel_map = strided_map(x.sites, self.window)
        return (*x.levels, coarse), kernel_map


class TransposedConv3d(Convolution):
    """The transpose of `StridedConv3d`: it spreads coarse features onto finer cells, with the same arguments."""

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: Size = 2, *, stride: Size = 2, bias: bool = True
    ) -> None:
        super().__init__(in_channels, out_channels, strided_window(kernel_size, stride), bias)

    @untraced
    def forward(self, x: SparseVoxels, onto: SparseVoxels | None = None) -> SparseVoxels:
        """Output on the cells of `onto`; by default, on those that `x` was downsampled from."""
        return self._convolve(x, *self.route(x, onto))

    def route(self, x: SparseVoxels, onto: SparseVoxels | None = None) -> Route:
        levels = x.levels[:-1] if onto is None else onto.levels
        if not levels:
            raise InputError("These voxels were never downsampled, so pass the finer ones: conv(x, onto=finer).")
        coarse, kernel_map = strided_map(levels[-1], self.window)
        if coarse is not x.sites:
            if onto is None:
                raise InputError(f"These voxels were downsampled with a stride other than {self.window.stride}.")
            kernel_map = build_map(levels[-1], x.sites, self.window)
        return levels, kernel_map.transposed()
