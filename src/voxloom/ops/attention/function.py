"""Attention within runs, on whichever implementation suits the tensors."""

from torch import Tensor

from voxloom.errors import InputError
from voxloom.ops.attention import reference
from voxloom.ops.attention.runs import Runs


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
    return reference.attention(qkv, runs, angles)
