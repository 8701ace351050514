"""Sparse convolution in Triton, for float32, float16 and bfloat16. Sums are float32, and there are no atomics."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from voxloom.ops.kernel_map import KernelMap
from voxloom.ops.sparse_conv.plan import ROWS, plan

_PAIRS = 32
_MOST_SPLITS = 64
_MOST_PARTIAL_SUMS = 2**24


def convolve(features: Tensor, weight: Tensor, kernel_map: KernelMap) -> Tensor:
    """See `reference.convolve`. An implicit GEMM: each program owns a block of mask-sorted rows."""
    volume, inputs, outputs = weight.shape
    if not len(kernel_map.source.rows):
        return features.new_zeros(kernel_map.target.count, outputs)
    out, layout = features.new_empty(kernel_map.target.count, outputs), plan(kernel_map)
    width = _block(outputs, 128)
    with torch.cuda.device_of(features):
        implicit_gemm[len(layout.counts), triton.cdiv(outputs, width)](
            features.contiguous(),
            weight.contiguous(),
            out,
            *layout,
            len(layout.rows),
            volume,
            INPUTS=inputs,
            OUTPUTS=outputs,
            ROWS=ROWS,
            DEPTH=_block(inputs, 32 if features.dtype == torch.float32 else 64),
            WIDTH=width,
            PRECISION=_precision(),
            enable_fp_fusion=True,
        )
    return out


def weight_gradient(features: Tensor, gradient: Tensor, kernel_map: KernelMap) -> Tensor:
    """See `reference.weight_gradient`. It sums over each offset's own pairs, so no product is wasted."""
    volume, inputs, outputs = kernel_map.volume, features.shape[1], gradient.shape[1]
    if not len(kernel_map.source.rows):
        return features.new_zeros(volume, inputs, outputs)
    worthwhile = kernel_map.target.count // (8 * _PAIRS)
    splits = max(1, min(_MOST_SPLITS, worthwhile, _MOST_PARTIAL_SUMS // (volume * inputs * outputs)))
    partials = features.new_empty((splits, volume, inputs, outputs), dtype=torch.float32)
    height, width = _block(inputs, 64), _block(outputs, 128)
    with torch.cuda.device_of(features):
        outer_products[splits * volume, triton.cdiv(inputs, height), triton.cdiv(outputs, width)](
            features.contiguous(),
            gradient.contiguous(),
            partials,
            kernel_map.source.rows,
            kernel_map.target.rows,
            kernel_map.starts,
            splits,
            volume,
            INPUTS=inputs,
            OUTPUTS=outputs,
            PAIRS=_PAIRS,
            HEIGHT=height,
            WIDTH=width,
            PRECISION=_precision(),
            enable_fp_fusion=True,
        )
    return partials.sum(dim=0).to(features.dtype)


def _block(channels: int, most: int) -> int:
    """A power of two from 16, the least that `tl.dot` takes, which pads the channels by at most a third."""
    size = most
    while size > 16 and 3 * triton.cdiv(channels, size) * size > 4 * channels:
        size //= 2
    return size


def _precision() -> str:
    """Triton rounds float32 to TF32 unless told not to. Follow what the user allows `torch.mm`."""
    return "tf32" if torch.backends.cuda.matmul.fp32_precision == "tf32" else "ieee"


@triton.jit(do_not_specialize=["volume"])
def implicit_gemm(
    features: tl.tensor,
    weight: tl.tensor,
    out: tl.tensor,
    rows: tl.tensor,
    sources: tl.tensor,
    offsets: tl.tensor,
    counts: tl.tensor,
    places: tl.int32,
    volume: tl.int32,
    INPUTS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    ROWS: tl.constexpr,
    DEPTH: tl.constexpr,
    WIDTH: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """Each program computes ROWS output rows and WIDTH of their channels.

    for each offset that any of the rows has, and each slice of DEPTH input channels:
        total += features[sources[offset], slice] @ weight[offset, slice]  # Zero where a row has no neighbour.
    out[rows] = total
    """
    block = tl.program_id(0)
    place = block * ROWS + tl.arange(0, ROWS)
    column = tl.program_id(1) * WIDTH + tl.arange(0, WIDTH)
    slices = (INPUTS + DEPTH - 1) // DEPTH
    total = tl.full((ROWS, WIDTH), 0, tl.float32)
    # One flat loop over offsets and channel slices, so that its loads are pipelined from one offset to the next.
    for step in range(tl.load(counts + block) * slices):
        offset = tl.load(offsets + block * volume + step // slices).to(tl.int64)
        channel = step % slices * DEPTH + tl.arange(0, DEPTH)
        source = tl.load(sources + offset * places + place).to(tl.int64)
        present = (source[:, None] >= 0) & (channel[None, :] < INPUTS)
        left = tl.load(features + source[:, None] * INPUTS + channel[None, :], present, 0.0)
        inside = (channel[:, None] < INPUTS) & (column[None, :] < OUTPUTS)
        right = tl.load(weight + (offset * INPUTS + channel[:, None]) * OUTPUTS + column[None, :], inside, 0.0)
        total = tl.dot(left, right, total, input_precision=PRECISION)
    row = tl.load(rows + place).to(tl.int64)
    wanted = (row[:, None] >= 0) & (column[None, :] < OUTPUTS)
    tl.store(out + row[:, None] * OUTPUTS + column[None, :], total.to(out.dtype.element_ty), wanted)


@triton.jit(do_not_specialize=["splits", "volume"])
def outer_products(
    features: tl.tensor,
    gradient: tl.tensor,
    partials: tl.tensor,
    sources: tl.tensor,
    targets: tl.tensor,
    bounds: tl.tensor,
    splits: tl.int32,
    volume: tl.int32,
    INPUTS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    PAIRS: tl.constexpr,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """Each program computes a HEIGHT by WIDTH block of one offset's gradient, over one split of that offset's pairs.

    for each PAIRS pairs of the split:
        total += features[sources].T @ gradient[targets]
    partials[split, offset] = total
    """
    job = tl.program_id(0)
    split, offset = job // volume, job % volume
    channel = tl.program_id(1) * HEIGHT + tl.arange(0, HEIGHT)
    column = tl.program_id(2) * WIDTH + tl.arange(0, WIDTH)
    first = tl.load(bounds + offset)
    size = tl.load(bounds + offset + 1) - first
    start, end = first + size * split // splits, first + size * (split + 1) // splits
    total = tl.full((HEIGHT, WIDTH), 0, tl.float32)
    for step in range(((end - start + PAIRS - 1) // PAIRS).to(tl.int32)):
        pair = start + step * PAIRS + tl.arange(0, PAIRS)
        source = tl.load(sources + pair, pair < end, -1).to(tl.int64)
        target = tl.load(targets + pair, pair < end, -1).to(tl.int64)
        present = (source[None, :] >= 0) & (channel[:, None] < INPUTS)
        left = tl.load(features + source[None, :] * INPUTS + channel[:, None], present, 0.0)
        reached = (target[:, None] >= 0) & (column[None, :] < OUTPUTS)
        right = tl.load(gradient + target[:, None] * OUTPUTS + column[None, :], reached, 0.0)
        total = tl.dot(left, right, total, input_precision=PRECISION)
    inside = (channel[:, None] < INPUTS) & (column[None, :] < OUTPUTS)
    tl.store(partials + (job.to(tl.int64) * INPUTS + channel[:, None]) * OUTPUTS + column[None, :], total, inside)
