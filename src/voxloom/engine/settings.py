"""The settings that every task has."""

import math
from dataclasses import dataclass
from typing import Literal

from voxloom.config import require


@dataclass(frozen=True, kw_only=True)
class OptimizerSettings:
    """How one objective is minimised."""

    name: Literal["adam", "adamw", "muon", "rmsprop"] = "adam"
    lr: float = 1e-3
    """The peak learning rate."""
    betas: tuple[float, float] = (0.9, 0.999)
    """Adam's, AdamW's and Muon's decay rates."""
    alpha: float = 0.99
    """RMSprop's decay rate."""
    momentum: float = 0.0
    """RMSprop's momentum."""
    eps: float = 1e-8
    weight_decay: float = 0.0
    clip: float = 0.0
    """The largest gradient norm; 0 for no limit."""
    schedule: Literal["constant", "step", "cosine"] = "constant"
    warmup: float = 0.0
    """The share of a round over which the rate first rises."""
    decay: float = 0.1
    """What the step schedule multiplies the rate by each time."""
    decay_steps: int = 0
    """Steps between decays."""
    decay_epochs: float = 0.0
    """Epochs between decays, if `decay_steps` is 0."""
    final: float = 0.01
    """Where the cosine schedule ends, as a share of `lr`."""

    def __post_init__(self) -> None:
        require(0 < self.lr < math.inf, f"lr must be positive, not {self.lr}.")
        for name in ("momentum", "eps", "weight_decay", "clip", "decay", "decay_steps", "decay_epochs", "final"):
            require(getattr(self, name) >= 0, f"{name} cannot be negative.")
        require(all(0 <= rate < 1 for rate in (*self.betas, self.alpha)), "betas and alpha must lie in [0, 1).")
        require(0 <= self.warmup <= 1, f"warmup is a share of the run, from 0 to 1, not {self.warmup}.")
        stepped = self.schedule != "step" or self.decay_steps > 0 or self.decay_epochs > 0
        require(stepped, "the step schedule needs decay_steps or decay_epochs.")


@dataclass(frozen=True, kw_only=True)
class Cadence:
    """How often things happen: a number of steps, or of epochs as in `2 epochs`. 0 is never."""

    validate: int | str = 500
    log: int | str = 10
    preview: int | str = 0
    save: int | str = 100

    def __post_init__(self) -> None:
        for name in ("validate", "log", "preview", "save"):
            self.steps(name, 1.0)

    def steps(self, name: str, steps_per_epoch: float) -> float:
        """One of the intervals, in steps. An epoch need not be a whole number of them."""
        text = " ".join(str(getattr(self, name)).lower().split())
        number = text.rstrip("abcdefghijklmnopqrstuvwxyz ")
        unit = text[len(number) :].strip()
        valid = number.replace(".", "", 1).isdecimal() and unit in ("", "step", "steps", "e", "epoch", "epochs")
        require(valid, f"{name} must be a number of steps, or of epochs as in '2 epochs', not '{text}'.")
        return float(number) * (steps_per_epoch if unit.startswith("e") else 1)


@dataclass(frozen=True, kw_only=True)
class Keep:
    """Which checkpoints stay on disk, besides the best."""

    last: int = 2
    """The newest ones. With two or more, a damaged checkpoint has a fallback."""
    every_steps: int = 0
    """Also the first one in each span of this many steps."""
    every_hours: float = 0.0
    """Also the first one in each span of this much training time."""
    all: bool = False

    def __post_init__(self) -> None:
        require(self.last >= 1, "last must be at least 1.")
        require(self.every_steps >= 0 and self.every_hours >= 0, "every_steps and every_hours cannot be negative.")


@dataclass(frozen=True, kw_only=True)
class Best:
    """Which validation picks the weights in `model.safetensors`."""

    metric: str | None = None
    """None takes the latest weights."""
    mode: Literal["max", "min"] = "max"


@dataclass(frozen=True, kw_only=True)
class TrainSettings:
    """What the engine reads. A task's settings extend these, and keep whatever shapes the network under `model`."""

    data: str = ""
    """The path of the training data."""
    steps: int = 1000
    """Optimiser steps in a round. Most runs have one round."""
    epochs: float = 0.0
    """If positive, the length of a round in passes over the data, instead of `steps`."""
    batch_size: int = 1
    """Samples in one forward pass on one device."""
    accumulate: int = 1
    """Forward passes in one step."""
    seed: int = 0
    init: str | None = None
    """A model whose weights start the run."""
    optimizer: OptimizerSettings = OptimizerSettings()
    average: float = 0.0
    """Decay of an exponential moving average (EMA) of the weights, which is then validated and shared. 0 for none."""
    precision: Literal["full", "mixed"] = "full"
    """`mixed` uses 16-bit arithmetic where the hardware has it, and is `full` elsewhere."""
    accelerator: Literal["auto", "cpu", "cuda"] = "auto"
    devices: int | tuple[int, ...] = 1
    """Processes on each machine, or a list of GPU indices."""
    nodes: int = 1
    workers: int = 0
    """Processes that load data for each device."""
    cudnn_benchmark: bool = True
    pin_memory: bool = True
    max_bad_steps: int = 20
    """The run stops after this many steps in a row whose loss or gradients are not finite."""
    every: Cadence = Cadence()
    keep: Keep = Keep()
    best: Best = Best()

    def __post_init__(self) -> None:
        for name in ("steps", "batch_size", "accumulate", "nodes", "max_bad_steps"):
            require(getattr(self, name) >= 1, f"{name} must be at least 1, not {getattr(self, name)}.")
        for name in ("epochs", "seed", "workers"):
            require(0 <= getattr(self, name) < math.inf, f"{name} must be 0 or more, not {getattr(self, name)}.")
        require(0 <= self.average < 1, f"average is a decay in [0, 1), such as 0.999, not {self.average}.")
        require(self.local_ranks >= 1, "devices must be at least 1. To pick GPU 0 by its index, write [0].")

    @property
    def local_ranks(self) -> int:
        return self.devices if isinstance(self.devices, int) else len(self.devices)


HARDWARE = ("accelerator", "devices", "nodes", "workers", "cudnn_benchmark", "pin_memory")
"""The settings that belong to the machine, and so to one start of a run."""
_OPERATIONAL = (*HARDWARE, "steps", "epochs", "max_bad_steps", "validation_batch_size", "every", "keep", "best")


def is_operational(name: str) -> bool:
    """Whether a dotted setting may change between starts: it says how long a run goes, where, or what it keeps."""
    return name.partition(".")[0] in _OPERATIONAL


def on_device(device: object) -> dict[str, object]:
    """The settings that `cpu`, `cuda` or `cuda:1` stands for, and none for None."""
    if device is None:
        return {}
    kind, _, index = str(device).partition(":")
    known = (kind == "cpu" and not index) or (kind == "cuda" and (index or "0").isdecimal())
    require(known, f"Training cannot use the device '{device}'. Give cpu, cuda, or one GPU as in cuda:1.")
    return {"accelerator": kind, "devices": [int(index)]} if index else {"accelerator": kind}
