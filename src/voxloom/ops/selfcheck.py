"""Trying a kernel once before trusting it, for kernels whose compiler or hardware varies from machine to machine."""

import logging
from collections.abc import Callable, Iterable

import torch
from torch import Tensor

_log = logging.getLogger(__name__)
_warned: set[str] = set()


def passes(name: str, trial: Callable[[], Iterable[tuple[Tensor, Tensor]]], tolerance: float) -> bool:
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
        if name not in _warned:
            _warned.add(name)
            _log.warning("%s failed its self-check, so a slower one is used: %r", name, failure)
        return False
    return True
