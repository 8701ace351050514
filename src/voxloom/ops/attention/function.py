"""Attention within runs, on whichever implementation suits the tensors."""

import functools
from collections.abc import Iterator

import torch
from torch import Tensor

from voxloom.errors import InputError
from voxloom.geometry.tracing import untraced
from voxloom.ops.attention import cpu, reference
from voxloom.ops.attention.runs import Runs, cut_into_runs
from voxloom.ops.runtime import selfcheck


@untraced
def attention(qkv: Tensor, runs: Runs, *, angles: Tensor | None = None) -> Tensor:
    """`softmax(queries @ keys.T / sqrt(width)) @ values` within each run, for each head.

    Args:
        qkv: (N, 3, heads, width) queries, keys and values, in the rows' own order.
        runs: From `cut_into_runs`.
        angles: (N, groups, pairs) radians for a rotary embedding of queries and keys. A head is `groups` groups of
            `2 * pairs` channels, in which channel j and channel j + pairs turn together by angle j.

    Returns:
        (N, heads * width), in the rows' own order.
    """
    if qkv.ndim != 4 or qkv.shape[:2] != (len(runs.order), 3):
        raise InputError(f"qkv must have shape ({len(runs.order)}, 3, heads, width), not {tuple(qkv.shape)}.")
    if angles is not None:
        fits = angles.ndim == 3 and len(angles) == len(qkv) and 2 * angles.shape[1] * angles.shape[2] == qkv.shape[3]
        if not fits:
            raise InputError(f"Angles of shape {tuple(angles.shape)} do not fit qkv of shape {tuple(qkv.shape)}.")
    if runs.order.device != qkv.device:
        raise InputError(f"qkv is on {qkv.device} but its order on {runs.order.device}. Move one of them.")
    wants_gradient = torch.is_grad_enabled() and (qkv.requires_grad or (angles is not None and angles.requires_grad))
    fused = qkv.is_cpu and qkv.dtype == torch.float32 and not wants_gradient and fused_attention_works()
    return (cpu if fused else reference).attention(qkv, runs, angles)


@functools.cache
def fused_attention_works() -> bool:
    return selfcheck.passes("The attention kernel", _trial, 1e-4)


def _trial() -> Iterator[tuple[Tensor, Tensor]]:
    """The result on a tiny input, beside the float64 reference's."""
    random = torch.Generator().manual_seed(0)
    shapes = (300, 3, 2, 16), (300, 2, 4)
    qkv, angles = (2 * torch.randn(shape, generator=random, dtype=torch.float32, device="cpu") for shape in shapes)
    runs = cut_into_runs(torch.randperm(300, generator=random, device="cpu"), [300], 200)
    yield cpu.attention(qkv, runs, angles), reference.attention(qkv.double(), runs, angles.double())
