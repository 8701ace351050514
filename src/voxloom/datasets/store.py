"""Keeping in memory what training would otherwise decode or compute in every epoch."""

from collections.abc import Callable, Hashable
from dataclasses import is_dataclass
from typing import Any, TypeVar

_Value = TypeVar("_Value")


class Store:
    """Keeps values until it is full. It never evicts, since each epoch asks for every value alike."""

    def __init__(self, room: float) -> None:
        self.room = room
        """In bytes."""
        self._values: dict[Hashable, Any] = {}

    def get(self, key: Hashable, make: Callable[..., _Value], *arguments: Any) -> _Value:
        """The value under `key`, or `make(*arguments)`. Its arrays and tensors count, in lists and dataclasses too."""
        if key in self._values:
            return self._values[key]
        value = make(*arguments)
        if (size := _bytes(value)) < self.room:
            self._values[key], self.room = value, self.room - size
        return value


def _bytes(value: Any) -> int:
    if isinstance(value, list | tuple):
        return sum(map(_bytes, value))
    if is_dataclass(value):
        return sum(map(_bytes, vars(value).values()))
    return getattr(value, "nbytes", 0)
