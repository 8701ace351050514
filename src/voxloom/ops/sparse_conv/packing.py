"""Moving weights into and out of the layout of the CPU kernels: [offset][panel][input][PANEL]."""

import numpy as np
import torch
from torch import Tensor

from voxloom.ops.runtime import empty_floats, kernel, parallel_for
from voxloom.ops.sparse_conv.microkernels import PANEL, copy_row

_GRAIN = 2**18
"""Floats that are worth waking a thread for."""


def pack(weight: Tensor) -> np.ndarray:
    """(K, in, out) weights of any strides, in float32 panels that a block reads in one sweep."""
    weight = weight.detach().float()
    volume, inputs, outputs = weight.shape
    packed = empty_floats(volume, -(-outputs // PANEL), inputs, PANEL).numpy()
    flat = flat_view(weight).numpy()
    parallel_for(_pack, volume, flat, *weight.stride(), outputs, packed, grain=-(-_GRAIN // (inputs * outputs)))
    return packed


def flat_view(values: Tensor) -> Tensor:
    """Everything from a tensor's first element to its last, as one flat view."""
    span = 1 + sum((size - 1) * stride for size, stride in zip(values.shape, values.stride(), strict=True))
    return values.detach().as_strided((span,), (1,))


def bfloat16_pairs(values: Tensor) -> Tensor:
    """Bfloat16 (..., C) as int32 (..., ceil(C / 2)), each holding two adjacent channels."""
    values = values.detach()
    if values.shape[-1] % 2 or values.storage_offset() % 2 or not values.is_contiguous():
        values = torch.cat([values, values.new_zeros(*values.shape[:-1], values.shape[-1] % 2)], dim=-1).contiguous()
    return values.view(-1).view(torch.int32).view(*values.shape[:-1], values.shape[-1] // 2)


def pack_bfloat16_pairs(weight: Tensor) -> np.ndarray:
    """`pack` for bfloat16 weights, with two adjacent input channels in each int32."""
    return pack(bfloat16_pairs(weight.transpose(1, 2)).view(torch.float32).transpose(1, 2)).view(np.int32)


def unpack_sum(partials: np.ndarray, outputs: int) -> Tensor:
    """The (K, in, out) sum, in order, of (groups, K, panels, in, PANEL) partial sums, which it overwrites."""
    out = empty_floats(partials.shape[1], partials.shape[3], outputs)
    parallel_for(_unpack_sum, len(out), partials, out.numpy(), grain=-(-_GRAIN // partials[:, 0].size))
    return out


@kernel
def _pack(
    start: int, stop: int, flat: np.ndarray, step: int, in_step: int, out_step: int, outputs: int, packed: np.ndarray
) -> None:
    _, panels, inputs, _ = packed.shape
    for offset in range(start, stop):
        if outputs % PANEL:
            packed[offset, panels - 1] = 0
        if out_step == 1:
            for i in range(inputs):
                at = (offset * panels * inputs + i) * PANEL
                copy_row(flat, offset * step + i * in_step, packed, at, inputs * PANEL, outputs)
            continue
        for column in range(outputs):
            source, target = flat[offset * step + column * out_step :], packed[offset, column // PANEL]
            lane = column % PANEL
            for i in range(inputs):
                target[i, lane] = source[np.uint64(i * in_step)]


@kernel
def _unpack_sum(start: int, stop: int, partials: np.ndarray, out: np.ndarray) -> None:
    groups, _, panels, inputs, _ = partials.shape
    outputs = out.shape[2]
    for offset in range(start, stop):
        total = partials[0, offset].reshape(-1)
        for group in range(1, groups):
            partial = partials[group, offset].reshape(-1)
            for i in range(len(total)):
                total[i] += partial[i]
        for panel in range(panels):
            width = min(PANEL, outputs - panel * PANEL)
            for i in range(inputs):
                at = (offset * inputs + i) * outputs + panel * PANEL
                copy_row(total, (panel * inputs + i) * PANEL, out, at, PANEL, width)
