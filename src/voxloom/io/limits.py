"""Sizes past which input is refused before any memory is spent on it. An environment variable raises each."""

import contextlib
import math
import os
from pathlib import Path
from typing import Literal

import psutil

from voxloom.errors import InputError

Limit = Literal["points", "image_pixels", "grid_cells", "yaml_bytes", "yaml_depth"]

_DEFAULTS: dict[Limit, tuple[int, str]] = {
    "points": (1_000_000_000, "points or faces"),
    "image_pixels": (250_000_000, "pixels"),
    "grid_cells": (2**31, "cells"),
    "yaml_bytes": (4_000_000, "bytes"),
    "yaml_depth": (50, "levels of nesting"),
}
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
"""psutil reports the memory of the host."""


def limit(kind: Limit) -> int:
    """The limit in force: `VOXLOOM_MAX_<KIND>` if that is set."""
    text = os.environ.get(_variable(kind), "").strip()
    if not text:
        return _DEFAULTS[kind][0]
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 < value < math.inf:
        raise InputError(f"{_variable(kind)} is '{text}'. Set it to a positive number, such as 4e9, or unset it.")
    return int(value)


def check_limit(kind: Limit, amount: float, subject: object, advice: str = "") -> None:
    """Refuse an `amount` past its limit.

    Args:
        kind: Which limit.
        amount: What is asked for.
        subject: What asks: a path, or words such as "A grid of 1 mm voxels over scene/".
        advice: A sentence with another way out, such as "Use a larger --voxel-size."
    """
    most = limit(kind)
    if not amount <= most:
        shown = f"{amount:,}" if isinstance(amount, int) else f"{amount:,.0f}"
        raise InputError(
            f"{subject} has {shown} {_DEFAULTS[kind][1]}, and the limit is {most:,}. {advice + ' ' if advice else ''}"
            f"To raise the limit, set the environment variable {_variable(kind)}."
        )


def available_memory() -> int:
    """Bytes that this process can take, within its container's limit and its own."""
    found = [psutil.virtual_memory().available]
    if hasattr(psutil, "RLIMIT_AS"):
        found.append(psutil.Process().rlimit(psutil.RLIMIT_AS)[0])
    for path in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            found.append(int(Path(path).read_text()))
    return min(size for size in found if size >= 0)


def _variable(kind: Limit) -> str:
    return f"VOXLOOM_MAX_{kind.upper()}"
