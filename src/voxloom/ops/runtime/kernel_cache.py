"""Compiling CPU kernels, with a disk cache that follows all the source that they include and never stops a run."""

import contextlib
import functools
import hashlib
import logging
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import caching
from numba.core.runtime import rtsys

from voxloom.cache import cache_folder

_log = logging.getLogger(__name__)
_announced: set[str] = set()

_OPS = Path(__file__).parents[1]
_IMPORT = re.compile(r"^from voxloom\.ops([\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


def kernel(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Compile a function on first use, without the GIL, and cache it on disk where there is a place to write.

    `options` are those of `numba.njit`.
    """
    if function is None:
        return functools.partial(kernel, **options)
    dispatcher = numba.njit(nogil=True, error_model="numpy", **options)(function)
    with contextlib.suppress(RuntimeError):
        dispatcher._cache = _Cache(function)
    return dispatcher


def announce_compiling(subject: str) -> None:
    """Say what the wait is for, once for each subject."""
    if subject not in _announced:
        reason = "" if _announced else ". This happens once; `voxloom doctor` does it ahead of time."
        _announced.add(subject)
        _log.info("Compiling the kernels of %s%s", subject, reason)


def included_source(file: Path) -> dict[Path, str]:
    """The text of a module, and of every module in `ops` that it imports, directly or not.

    Kernels inline one another and freeze the constants that they read, whereas numba watches only a kernel's own file.
    """
    sources, waiting = {}, [file]
    while waiting:
        path = waiting.pop()
        if path not in sources:
            sources[path], imported = _read_module(path)
            waiting += imported
    return sources


@functools.cache
def _read_module(path: Path) -> tuple[str, list[Path]]:
    """A module's text, and the files in `ops` that it imports at its top level."""
    text = path.read_text("utf-8")
    candidates = []
    for package, names in _IMPORT.findall(text):
        base = _OPS.joinpath(*package.split("."))
        candidates += [base.with_suffix(".py"), base / "__init__.py"]
        candidates += [base / f"{name}.py" for name in re.findall(r"\w+", names)]
    return text, [candidate for candidate in candidates if candidate.is_file()]


class _Stamped:
    _py_file: str

    def get_source_stamp(self) -> str:
        texts = included_source(Path(self._py_file)).values()
        return hashlib.sha256("".join(sorted(texts)).encode()).hexdigest()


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
        compiled = None
        try:
            # numba's own would first import all that it can compile, which takes half a second and loading never needs.
            rtsys.initialize(context)
            compiled = self._load_overload(signature, context)
        except Exception:  # A file that a crash cut short can make pickle raise nearly anything.
            with contextlib.suppress(OSError):
                self.flush()
        if compiled is None:
            op = self._py_func.__module__.removeprefix("voxloom.ops.").removeprefix("spatial.").partition(".")[0]
            announce_compiling(op)
        return compiled

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(Exception):  # The disk is full, or a damaged index could not be replaced.
            super().save_overload(signature, compiled)
