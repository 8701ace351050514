"""Handing process-wide state back to the program that called us."""

import logging
import random
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch

_lock = threading.Lock()
_borrowers = 0
_restores = ExitStack()

_DRAWS = (torch.rand, torch.randn, torch.randint, torch.randperm, torch.Tensor.uniform_, torch.Tensor.normal_)


@contextmanager
def borrowed_process() -> Iterator[None]:
    """A block that may seed the global generators, and set cuDNN's benchmark flag and our logger's level.

    Blocks may overlap, in any threads. The first to begin saves that state, and the last to end restores it.
    """
    global _borrowers
    with _lock:
        if not _borrowers:
            _save_state()
        _borrowers += 1
    try:
        yield
    finally:
        with _lock:
            _borrowers -= 1
            if not _borrowers:
                _restores.close()


def _save_state() -> None:
    logger = logging.getLogger("voxloom")
    _restores.callback(logger.setLevel, logger.level)
    _restores.callback(random.setstate, random.getstate())
    _restores.callback(np.random.set_state, np.random.get_state(legacy=False))
    _restores.callback(torch.set_rng_state, torch.get_rng_state())
    _restores.callback(setattr, torch.backends.cudnn, "benchmark", torch.backends.cudnn.benchmark)
    if torch.cuda.is_initialized():
        _restores.callback(torch.cuda.set_rng_state_all, torch.cuda.get_rng_state_all())


class OwnGenerator(torch.overrides.TorchFunctionMode):
    """A block in which this thread builds networks on the CPU without drawing from torch's global generator.

    Restoring that generator afterwards would not do: another thread would then draw the same numbers twice.
    """

    def __init__(self) -> None:
        self.generator = torch.Generator()

    def __torch_function__(self, func, types, args=(), kwargs=None):  # type: ignore[no-untyped-def]
        kwargs = kwargs or {}
        if (func in _DRAWS or "generator" in kwargs) and kwargs.get("generator") is None:
            kwargs = {**kwargs, "generator": self.generator}
        return func(*args, **kwargs)
