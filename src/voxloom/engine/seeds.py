"""Randomness derived from where a run is, never from where it has been. Nothing random needs saving."""

import random
from enum import IntEnum

import numpy as np
import torch


class Stream(IntEnum):
    """Independent uses of one seed. The numbers are part of the checkpoint format."""

    SETUP = 0
    ORDER = 1
    SAMPLE = 2
    STEP = 3
    HOOK = 4
    ITEM = 5


def generator(seed: int, stream: Stream, *place: int) -> np.random.Generator:
    """A generator that depends on its arguments alone."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stream, *place)))


def reseed(seed: int, stream: Stream, *place: int) -> np.random.Generator:
    """Like `generator`, and also seed the global generators of torch, NumPy and Python."""
    rng = generator(seed, stream, *place)
    value = int(rng.integers(2**32))
    torch.default_generator.manual_seed(value)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed(value)
    np.random.seed(value)
    random.seed(value)
    return rng
