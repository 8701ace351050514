"""Attention within runs in plain PyTorch, on any device and with gradients."""

import torch
from torch import Tensor

from voxloom.ops.attention.runs import Runs


def attention(qkv: Tensor, runs: Runs, angles: Tensor | None = None) -> Tensor:
    """See `function.attention`."""
    count, _, heads, width = qkv.shape
    if not count:
        return qkv[:, 2].flatten(1)
    if angles is not None:
        qkv = torch.cat([rotate(qkv[:, :2], angles), qkv[:, 2:]], dim=1)
    rows, present, places = runs.padded
    batch = qkv.index_select(0, rows.flatten()).view(*rows.shape, 3, heads, width).permute(2, 0, 3, 1, 4)
    if qkv.is_cuda:  # Its fused kernels take only heads of a multiple of 8 channels.
        batch = torch.nn.functional.pad(batch, (0, -width % 8))
    mask = None if present is None else present[:, None, None, :]
    queries, keys, values = batch.unbind()
    mixed = torch.nn.functional.scaled_dot_product_attention(queries, keys, values, mask, scale=width**-0.5)
    return mixed[..., :width].transpose(1, 2).reshape(-1, heads * width).index_select(0, places)


def rotate(vectors: Tensor, angles: Tensor) -> Tensor:
    """Turn the pairs of channels of (N, 2, heads, width) queries and keys by (N, groups, pairs) angles."""
    u, v = vectors.unflatten(3, (angles.shape[1], 2, angles.shape[2])).unbind(4)
    cos, sin = angles.cos()[:, None, None], angles.sin()[:, None, None]
    return torch.stack([u * cos - v * sin, v * cos + u * sin], dim=4).flatten(3).to(vectors.dtype)
