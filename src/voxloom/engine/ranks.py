"""What the processes of a run do together. This base class is a run of one process."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from voxloom.errors import InputError, VoxloomError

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
    """The device that a user named, once it is known to work. By default the first GPU, if there is one."""
    if device is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:  # Torch has one for each way to lack it.
        cause = str(error).partition("\n")[0][:200]
        raise InputError(f"The device '{device}' cannot be used ({cause}). Name another, such as 'cpu'.") from None
