"""What the processes of a run do together. This base class is a run of one process."""

import logging
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from voxloom.errors import InputError, VoxloomError

_log = logging.getLogger(__name__)

Value = TypeVar("Value")


class Ranks:
    """One process on one device. `cluster.Cluster` is the same for many."""

    def __init__(self, device: torch.device | None = None) -> None:
        self.device = usable_device(device)
        self.rank, self.size = 0, 1

    def gather(self, value: Value) -> list[Value]:
        """Every rank's value, in rank order, on every rank."""
        return [value]

    def copy_from_first(self, tensors: Iterable[Tensor]) -> None:
        """Overwrite tensors with those of rank 0."""

    def wrap(self, module: nn.Module) -> Any:
        """A module whose gradients are averaged over the ranks. With several, it has DDP's `no_sync`."""
        return module

    def together(self, work: Callable[[], Value]) -> list[Value]:
        """Gather the results of some work. An error meant for the user, on any rank, is raised on all of them."""
        outcome: Value | VoxloomError
        try:
            outcome = work()
        except VoxloomError as error:
            outcome = error
        results = []
        for result in self.gather(outcome):
            if isinstance(result, VoxloomError):
                raise result
            results.append(result)
        return results

    def on_each(self, work: Callable[[], Value]) -> Value:
        """Do some work on every rank. Each keeps its own result, and errors are shared as by `together`."""
        results: list[Value] = []
        self.together(lambda: results.append(work()))
        return results[0]

    def on_first(self, work: Callable[[], Value]) -> Value:
        """Do some work on rank 0 alone, and tell every rank its result or its error."""
        return self.together(lambda: work() if self.rank == 0 else None)[0]  # type: ignore[return-value]


def usable_device(device: torch.device | str | None) -> torch.device:
    """The device that a user named, once it is known to work. By default the first GPU if that does, else the CPU."""
    if device is not None:
        if cause := device_fault(device):
            raise InputError(f"The device '{device}' cannot be used ({cause}). Name another, such as 'cpu'.")
        return torch.empty(0, device=device).device
    if not torch.cuda.is_available():
        return torch.device("cpu")
    if cause := device_fault("cuda"):
        _log.warning("The GPU cannot be used (%s), so this runs on the CPU. See `voxloom doctor`.", cause)
        return torch.device("cpu")
    return torch.device("cuda")


def device_fault(device: torch.device | str) -> str | None:
    """Why a device cannot compute, or None. torch also lists a card that is busy, full, or too old for its build."""
    try:
        probe = torch.ones(1, device=device)
        if probe.is_cuda:
            (probe + 1).item()
    except (RuntimeError, AssertionError, TypeError, ImportError, torch.cuda.DeferredCudaCallError) as error:
        return str(error).strip().partition("\n")[0][:200] or type(error).__name__
    return None
