"""The run folder: its name, its lock, and whether some settings may continue the run in it."""

import errno
import hashlib
import json
import logging
import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any

import yaml

from voxloom.config import differences, to_plain
from voxloom.engine.settings import TrainSettings, is_operational
from voxloom.errors import InputError
from voxloom.io.files import PARTIAL_SUFFIX, write_failure

_log = logging.getLogger(__name__)

SETTINGS_FORMAT = 1
_LONGEST_NAME = 80


def default_folder(name: str, defaults: TrainSettings, settings: TrainSettings) -> Path:
    """`runs/` and a name made of the preset and the changed settings. A longer or resumed run gets the same name."""
    changed = differences(to_plain(defaults), to_plain(settings))
    changes = {key: new for key, (_, new) in sorted(changed.items()) if not is_operational(key)}
    words = [f"{key}={Path(new).name if key in ('data', 'init') and new else new}" for key, new in changes.items()]
    readable = re.sub(r"[^\w.=,-]+", "_", ",".join([name, *words]))[:_LONGEST_NAME]
    digest = hashlib.sha256(json.dumps(changes, sort_keys=True).encode()).hexdigest()[:6]
    return Path("runs") / (f"{readable}-{digest}" if changes else readable)


def settings_yaml(origin: Mapping[str, str], settings: TrainSettings) -> str:
    """Every setting, as a file that `voxloom train` takes."""
    entries = {**origin, "settings_format": SETTINGS_FORMAT, **to_plain(settings)}
    return yaml.safe_dump(entries, sort_keys=False, allow_unicode=True)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold a run folder. The system lets go when the process dies, and loader workers do not inherit the lock."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        file = (folder / ".lock").open("a")
    except OSError as error:
        raise write_failure(folder, error) from None
    with file:
        try:
            _lock(file.fileno())
        except OSError as error:
            if error.errno in (errno.EACCES, errno.EAGAIN):
                raise InputError(
                    f"Another process is training in {folder}. Wait for it, stop it, or choose another --out."
                ) from None
            _log.warning("%s is on a file system without locks, so a second run there cannot be refused.", folder)
        for leftover in (*folder.glob(f".*{PARTIAL_SUFFIX}"), *folder.glob(f"*/.*{PARTIAL_SUFFIX}")):
            leftover.unlink(missing_ok=True)
        yield


def _lock(descriptor: int) -> None:
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
    else:
        os.lockf(descriptor, os.F_TLOCK, 0)


def check_continuable(saved: Mapping[str, Any], settings: TrainSettings, source: Path, *, named: bool) -> None:
    """Refuse settings that would make a run something other than what its folder says.

    A checkpoint that the user has `named` may continue under other settings, but never with another model.
    """
    refused = []
    for key, (old, new) in differences(saved, to_plain(settings)).items():
        moved = key in ("data", "init") and old and new and Path(old).name == Path(new).name
        if is_operational(key) or _is_newer(key, saved, settings) or (key == "init" and new is None):
            continue
        if moved or (named and key.partition(".")[0] != "model" and not key.endswith("optimizer.name")):
            _log.warning("Continuing with %s changed from %s to %s.", key, old, new)
        else:
            refused.append(f"\n  {key}: {old} -> {new}")
    if refused:
        raise InputError(
            f"{source} was trained with other settings:{''.join(refused)}\n"
            "Repeat those, or choose another --out. To change settings other than the model's, add --resume CHECKPOINT."
        )


def _is_newer(key: str, saved: Any, settings: Any) -> bool:
    """Whether a dotted setting did not exist when a checkpoint was written."""
    for name in key.split("."):
        if not (is_dataclass(settings) and isinstance(saved, Mapping) and hasattr(settings, name)):
            return False
        if name not in saved:
            return True
        saved, settings = saved[name], getattr(settings, name)
    return False
