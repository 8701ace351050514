"""Moving weights into and out of the layout of the CPU kernels: [offset][panel][input][PANEL]."""

import numpy as np
import torch
from torch import Tensor

from voxloom.ops.runtime import empty_floats, kernel, parallel_for
from voxloom.ops.sparse_conv.formats import BFLOAT16, CODE_BITS, INT8, SCALE_WORDS
from voxloom.ops.sparse_conv.microkernels import PANEL, WEIGHT_TYPES, copy_row

_GRAIN = 2**18
"""Floats that are worth waking a thread for."""
_CODES_IN_A_WORD = 32 // CODE_BITS
_TINY = np.finfo(np.float32).tiny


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
    """`pack` in bfloat16, with two adjacent input channels in each word."""
    pairs = bfloat16_pairs(weight.transpose(1, 2).bfloat16())
    return pack(pairs.view(torch.float32).transpose(1, 2)).view(WEIGHT_TYPES[BFLOAT16])


def pack_int8(weight: Tensor) -> np.ndarray:
    """`pack` in codes from -127 to 127, with adjacent input channels in each word.

    Each output channel of each offset has a step of its own. It follows the codes, and then the sum of the weights
    that they stand for.
    """
    weight = weight.detach().float()
    volume, inputs, outputs = weight.shape
    words = -(-inputs // _CODES_IN_A_WORD)
    packed = np.zeros((volume, -(-outputs // PANEL), words + SCALE_WORDS, PANEL), np.float32)
    codes = packed.view(f"int{CODE_BITS}").reshape(*packed.shape, -1)
    parallel_for(_quantize, volume, weight.contiguous().numpy(), codes, packed, grain=-(-_GRAIN // (inputs * outputs)))
    return packed.view(WEIGHT_TYPES[INT8])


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
def _quantize(start: int, stop: int, weight: np.ndarray, codes: np.ndarray, packed: np.ndarray) -> None:
    _, inputs, outputs = weight.shape
    for offset in range(start, stop):
        largest, total = np.zeros(outputs, np.float32), np.zeros(outputs, np.float32)
        for i in range(inputs):
            for column in range(outputs):
                value = weight[offset, i, column]
                largest[column] = max(largest[column], abs(value))
                total[column] += value * np.float32(0)  # NaN if any weight is not finite.
        for i in range(inputs):
            word, place = divmod(i, _CODES_IN_A_WORD)
            for column in range(outputs):
                code = np.rint(weight[offset, i, column] / max(largest[column], _TINY) * np.float32(127))
                codes[offset, column // PANEL, word, column % PANEL, place] = np.int16(code if code == code else 0)
                total[column] += code
        for column in range(outputs):
            step = largest[column] / np.float32(127)
            packed[offset, column // PANEL, -2, column % PANEL] = step
            packed[offset, column // PANEL, -1, column % PANEL] = step * total[column]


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
