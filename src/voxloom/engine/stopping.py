"""Requests to stop a run. Signals only set a flag, which ranks compare, so that all save and stop together."""

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

SIGNALS = tuple(getattr(signal, name) for name in ("SIGTERM", "SIGINT", "SIGUSR1") if hasattr(signal, name))
"""Schedulers announce a time limit with SIGTERM or SIGUSR1."""


@dataclass
class StopRequests:
    deadline: float = math.inf
    received: list[int] = field(default_factory=list)

    def signalled(self) -> bool:
        return bool(self.received)

    def due(self) -> bool:
        """Whether to stop at this step. The deadline never cuts a validation short, which might then never end."""
        return self.signalled() or time.monotonic() >= self.deadline

    def note(self, number: int, frame: object) -> None:
        if number == signal.SIGINT and self.received.count(number) >= 2:
            raise KeyboardInterrupt
        self.received.append(number)


@contextmanager
def stop_requests(exit_after: float | None) -> Iterator[StopRequests]:
    requests = StopRequests(math.inf if exit_after is None else time.monotonic() + exit_after)
    numbers = SIGNALS if threading.current_thread() is threading.main_thread() else ()
    with ExitStack() as restore:
        for number in numbers:
            restore.callback(signal.signal, number, signal.signal(number, requests.note))
        yield requests
