"""A stand-in for the one function of FlashAttention that Point Transformer V3 and its relatives call."""

import itertools

import torch
from torch import Tensor
from torch.nn import functional

__all__ = ["flash_attn_varlen_qkvpacked_func"]


def flash_attn_varlen_qkvpacked_func(
    qkv: Tensor,
    cu_seqlens: Tensor,
    max_seqlen: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
) -> Tensor:
    """(N, heads, width) attention within each run of (N, 3, heads, width) rows between two of the offsets.

    A CPU computes in float32, since most only emulate the 16-bit types that callers hand over.
    """
    rows, outputs = qkv.float() if qkv.is_cpu else qkv, []
    start = 0
    for length, equal in itertools.groupby(cu_seqlens.diff().tolist()):
        count = len(list(equal))
        runs = rows[start : start + count * length].unflatten(0, (count, length))
        queries, keys, values = runs.permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(
            queries, keys, values, dropout_p=dropout_p, is_causal=causal, scale=softmax_scale
        )
        outputs.append(attended.transpose(1, 2).flatten(0, 1))
        start += count * length
    return torch.cat(outputs).to(qkv.dtype)
