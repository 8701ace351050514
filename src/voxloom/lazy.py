"""Names that are imported on first use, so that `import voxloom` and `--help` stay instant."""

import importlib
from collections.abc import Callable, Mapping
from typing import Any


def resolve(target: str) -> Any:
    """Import `package.module` or `package.module:name`."""
    module_name, _, name = target.partition(":")
    module = importlib.import_module(module_name)
    return getattr(module, name) if name else module


def exports(package: str, names: Mapping[str, str]) -> tuple[Callable[[str], Any], list[str]]:
    """A package's `__getattr__` and `__all__`.

    Args:
        package: The package's `__name__`.
        names: For each public name, the submodule that defines it; "" where the name is itself a submodule.
    """

    def find(name: str) -> Any:
        if name not in names:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return resolve(f"{package}.{names[name]}:{name}" if names[name] else f"{package}.{name}")

    return find, sorted(names)
