"""Fused sparse convolution on the CPU. Sums are always float32."""

import numpy as np
import torch
from torch import Tensor

from voxloom.ops.kernel_map import KernelMap
from voxloom.ops.runtime import empty_floats, parallel_for
from voxloom.ops.sparse_conv import packing, tiles, weight_cache
from voxloom.ops.sparse_conv.epilogue import Epilogue
from voxloom.ops.sparse_conv.microkernels import PANEL

_MOST_GROUPS = 16
_MOST_PARTIAL_SUMS = 2**21
_NO_ORDER = np.empty(0, np.int32)
_NO_RESIDUAL = np.empty((0, 0), np.float32)


def convolve(features: Tensor, weight: Tensor, kernel_map: KernelMap, epilogue: Epilogue | None = None) -> Tensor:
    """See `reference.convolve`. Sixteen-bit values are widened, which is far faster than emulating their products."""
    # Packing these is a straight copy, which is no slower than making sure that a cached one is still right.
    straight = weight.dtype == torch.float32 and weight.stride(2) == 1
    packed = packing.pack(weight) if straight else weight_cache.packed(weight, packing.pack)
    return _convolve(_array(features), packed, weight.shape[2], kernel_map, epilogue).to(features.dtype)


def convolve_bfloat16(features: Tensor, weight: Tensor, kernel_map: KernelMap) -> Tensor:
    """`convolve` with the processor's own bfloat16 products."""
    packed = weight_cache.packed(weight, packing.pack_bfloat16_pairs)
    return _convolve(packing.bfloat16_pairs(features).numpy(), packed, weight.shape[2], kernel_map, None).bfloat16()


def weight_gradient(features: Tensor, gradient: Tensor, kernel_map: KernelMap) -> Tensor:
    """See `reference.weight_gradient`.

    Groups of tiles are summed apart and then added in order. Their number follows from the sizes alone.
    """
    starts = _tile_starts(kernel_map)
    volume, inputs, outputs = kernel_map.volume, features.shape[1], gradient.shape[1]
    affordable = _MOST_PARTIAL_SUMS // (volume * inputs * outputs)
    groups = max(1, min(_MOST_GROUPS, (len(starts) - 1) // 4, affordable))
    # Where the groups are too few to keep every thread busy, each is shared out by kernel offset.
    threads = torch.get_num_threads()
    shares = 1 if threads == 1 or groups >= 4 * threads else volume
    sums = empty_floats(groups, volume, -(-outputs // PANEL), inputs, PANEL).numpy()
    pairs = (kernel_map.source.rows.numpy(), kernel_map.target.rows.numpy(), starts)
    parallel_for(tiles.weight_gradient, groups * shares, _array(features), _array(gradient), *pairs, shares, sums)
    return packing.unpack_sum(sums, outputs).to(features.dtype)


def _convolve(
    features: np.ndarray, weights: np.ndarray, outputs: int, kernel_map: KernelMap, epilogue: Epilogue | None
) -> Tensor:
    target, starts = kernel_map.target, _tile_starts(kernel_map)
    out = empty_floats(target.count, outputs)
    order = _NO_ORDER if target.order is None else target.order.numpy()
    pairs = (kernel_map.source.rows.numpy(), target.ranks.numpy(), starts, order)
    residual = _NO_RESIDUAL if epilogue is None or epilogue.residual is None else _array(epilogue.residual)
    terms = _epilogue_terms(epilogue, outputs)
    parallel_for(tiles.convolve, len(starts) - 1, features, weights, *pairs, terms, residual, out.numpy())
    return out


def _epilogue_terms(epilogue: Epilogue | None, outputs: int) -> np.ndarray:
    """The scales, the shifts and the floor, as `microkernels.write_back` reads them."""
    if epilogue is None:
        return np.repeat(np.array([1, 0, -np.inf], np.float32), [outputs, outputs, 1])
    floor = 0 if epilogue.relu else -np.inf
    return np.concatenate([_array(epilogue.scale), _array(epilogue.shift), [floor]], dtype=np.float32)


def _array(values: Tensor) -> np.ndarray:
    return values.detach().float().contiguous().numpy()


def _tile_starts(kernel_map: KernelMap) -> np.ndarray:
    target = kernel_map.target
    if "tiles" not in target.cache:
        target.cache["tiles"] = tiles.find_starts(target.ranks.numpy(), kernel_map.starts.numpy(), target.count)
    return target.cache["tiles"]
