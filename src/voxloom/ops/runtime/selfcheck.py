"""Trying a kernel once before trusting it, for kernels whose compiler or hardware varies from machine to machine."""

import functools
import importlib
import logging
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

_log = logging.getLogger(__name__)
_warned: set[str] = set()

OUTCOMES: dict[str, bool] = {}
"""For each kernel that has been tried in this process, whether it passed every time."""

Pairs = Iterable[tuple[Tensor, Tensor]]


def passes(name: str, trial: Callable[[], Pairs], tolerance: float) -> bool:
    """Whether a trial runs and each (result, expected) agrees, relative to the largest value. If not, warn once."""
    try:
        with torch.autocast("cpu", enabled=False):
            for result, expected in trial():
                error = float((result.cpu().double() - expected).abs().max() / expected.abs().max())
                if not error <= tolerance:
                    raise ArithmeticError(f"its answer is off by {error:.2g}")
    except torch.OutOfMemoryError:
        raise  # This says nothing about the kernel, so it must not be remembered.
    except Exception as failure:  # Compilers and drivers raise errors of every kind.
        OUTCOMES[name] = False
        if name not in _warned:
            _warned.add(name)
            _log.warning("%s failed its self-check, so a slower one is used: %r", name, failure)
        return False
    OUTCOMES.setdefault(name, True)
    return True


def gpu_kernels(module: str, subject: str, trial: Callable[..., Pairs]) -> Any:
    """A cached function that gives a module of Triton kernels, or None where they cannot be trusted.

    Its arguments, a device first, go to `trial` after the module; a `tolerance` goes to `passes`.
    """

    @functools.cache
    def checked(*arguments: Any, tolerance: float = 1e-4) -> ModuleType | None:
        load = functools.partial(importlib.import_module, module)
        trusted = passes(f"The Triton kernel of {subject}", lambda: trial(load(), *arguments), tolerance)
        return load() if trusted else None

    return checked
