"""Self-attention within runs of sorted points, as in Point Transformer V3."""

from voxloom.ops.attention.function import attention, fused_attention_works
from voxloom.ops.attention.runs import Runs, cut_into_runs

__all__ = ["Runs", "attention", "cut_into_runs", "fused_attention_works"]
