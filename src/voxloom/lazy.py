"""Importing by name: our own modules on first use, so that `import voxloom` and `--help` stay instant, and a user's."""

import importlib
import importlib.util
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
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


def import_path(code: Any) -> str:
    """`module:name` for a class or a function; or `path/file.py:name` for one of the running script."""
    script = getattr(sys.modules["__main__"], "__file__", None) if code.__module__ == "__main__" else None
    return f"{Path(script).resolve() if script else code.__module__}:{code.__qualname__}"


def import_user_code(place: str, folder: Path) -> ModuleType:
    """A user's `package.module`, or their `path/file.py` from `folder`. Either can import what lies beside it."""
    file = (folder / place).resolve() if place.endswith(".py") else None
    for entry in (Path.cwd(), file.parent if file else folder.resolve()):
        if str(entry) not in sys.path:
            sys.path.append(str(entry))
    return _import_file(file) if file else importlib.import_module(place)


def _import_file(file: Path) -> ModuleType:
    name = file.stem if file.stem not in sys.modules else f"{file.stem}_task"
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
