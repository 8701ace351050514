"""Inference in narrow types."""

import logging
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Literal, get_args

import torch

from voxloom.errors import InputError, suggest
from voxloom.ops.sparse_conv import BFLOAT16, INT8, has_native_bfloat16, has_native_int8, narrowing

_log = logging.getLogger(__name__)

Precision = Literal["full", "mixed", "int8"]


def usable_precision(precision: str, device: torch.device) -> Precision:
    """The precision that a user named, or "full" where the hardware would only be slower in it."""
    if precision not in get_args(Precision):
        raise InputError(f"Unknown precision {precision!r}. {suggest(str(precision), get_args(Precision))}")
    if precision == "int8" and device.type != "cpu":
        raise InputError(f"int8 inference runs on the CPU, not on {device}. Use the device 'cpu', or 'mixed'.")
    if precision == "int8":
        if has_native_int8():
            return "int8"
        _log.info("This processor has no fast 8-bit arithmetic, so inference is in full precision.")
    if precision == "mixed":
        if has_native_bfloat16() if device.type == "cpu" else _has_tensor_cores(device):
            return "mixed"
        _log.info("This hardware has no native 16-bit arithmetic, so inference is in full precision.")
    return "full"


def computing_in(precision: Precision, device: torch.device) -> AbstractContextManager[Any]:
    """A block in which convolutions and `Linear` layers compute in a `usable_precision`, unless they need gradients.

    No module changes. On the CPU every tensor still looks like float32, and other layers compute in that.
    """
    if precision == "full":
        return nullcontext()
    if device.type == "cpu":
        return narrowing(INT8 if precision == "int8" else BFLOAT16)
    # At inference nothing underflows, and float16 has three more bits than bfloat16.
    return torch.autocast(device.type, torch.float16)


def _has_tensor_cores(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.get_device_capability(device) >= (7, 0)
