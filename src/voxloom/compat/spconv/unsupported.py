"""Errors for the parts of spconv that the stand-in lacks."""

from collections.abc import Callable
from typing import NoReturn

from voxloom.errors import InputError


class UnsupportedError(InputError, NotImplementedError):
    """A feature of spconv that the stand-in does not have."""


def refuse(feature: str) -> NoReturn:
    raise UnsupportedError(f"voxloom's stand-in for spconv does not support {feature}.")


def missing_from(module: str) -> Callable[[str], NoReturn]:
    """A module's `__getattr__`. It raises AttributeError, since code probes for names to tell versions apart."""

    def fail(name: str) -> NoReturn:
        raise AttributeError(f"voxloom's stand-in for spconv does not provide {module}.{name}.")

    return fail
