"""numba's disk cache, made safe: it follows all the source that a kernel includes, and never stops a run."""

import contextlib
import functools
import hashlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numba.core import caching

from voxloom.cache import cache_folder

_OPS = Path(__file__).parents[1]
_IMPORT = re.compile(r"^from voxloom\.ops([\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


@functools.cache
def source_digest(file: Path) -> str:
    """Of a module and of every module in `ops` that it imports, directly or not. Kernels inline one another."""
    sources, waiting = {}, [file]
    while waiting:
        path = waiting.pop()
        if path in sources or not path.is_file():
            continue
        sources[path] = path.read_text("utf-8")
        for package, names in _IMPORT.findall(sources[path]):
            base = _OPS.joinpath(*package.split("."))
            waiting += [base.with_suffix(".py"), base / "__init__.py"]
            waiting += [base / f"{name}.py" for name in re.findall(r"\w+", names)]
    return hashlib.sha256("".join(sorted(sources.values())).encode()).hexdigest()


class _Stamped:
    _py_file: str

    def get_source_stamp(self) -> str:
        return source_digest(Path(self._py_file))


class _NamedFolder(_Stamped, caching.UserProvidedCacheLocator):
    """NUMBA_CACHE_DIR."""


class _BesideTheSource(_Stamped, caching.InTreeCacheLocator):
    """`__pycache__`."""


class _UsersCache(_Stamped, caching.InTreeCacheLocator):
    """For a read-only installation. numba's own choice would be a folder named `~` where there is no home."""

    def get_cache_path(self) -> str:
        return str(cache_folder("kernels") / self.get_suitable_cache_subpath(self._py_file))


class _Storage(caching.CompileResultCacheImpl):
    _locator_classes = (_NamedFolder, _BesideTheSource, _UsersCache)


class _Cache(caching.FunctionCache):
    _impl_class = _Storage

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # A file that a crash cut short can make pickle raise nearly anything.
            with contextlib.suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(Exception):  # The disk is full, or a damaged index could not be replaced.
            super().save_overload(signature, compiled)


def attach_cache(dispatcher: Any, function: Callable[..., Any]) -> None:
    """Keep a kernel's machine code on disk, if there is a place to write."""
    with contextlib.suppress(RuntimeError):
        dispatcher._cache = _Cache(function)
