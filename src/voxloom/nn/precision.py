"""Inference in narrow types."""

import logging
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Literal, get_args

import torch

from voxloom.errors import InputError, suggest
from voxloom.ops.sparse_conv import BFLOAT16, INT8, has_native_bfloat16, has_native_int8, narrowing

_log = logging.getLogger(__name__)

Precision = Literal["full", "mixed", "int8"]
PRECISIONS: tuple[Precision, ...] = get_args(Precision)


def usable_precision(precision: str, device: torch.device) -> Precision:
    """The precision that a user named, or "full" where the hardware would only be slower in it."""
    if precision not in PRECISIONS:
        raise InputError(f"Unknown precision {precision!r}. {suggest(str(precision), PRECISIONS)}")
    if precision == "int8" and device.type != "cpu":
        raise InputError(f"int8 inference runs on the CPU, not on {device}. Use the device 'cpu', or 'mixed'.")
    if is_native(precision, device):
        return precision
    bits = 8 if precision == "int8" else 16
    _log.info("This hardware has no fast %d-bit arithmetic, so inference is in full precision.", bits)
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


def is_native(precision: str, device: torch.device) -> bool:
    """Whether a device has the instructions for a precision, and their kernel passes its self-check."""
    if precision == "full":
        return True
    if device.type == "cpu":
        return has_native_int8() if precision == "int8" else has_native_bfloat16()
    return precision == "mixed" and device.type == "cuda" and torch.cuda.get_device_capability(device) >= (7, 0)
