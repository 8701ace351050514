"""The run folder: its name, its lock, and whether some settings may continue the run in it."""

import errno
import hashlib
import itertools
import json
import logging
import os
import re
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any

import yaml

from voxloom.config import differences, to_plain
from voxloom.engine.checkpoints import Checkpoints, read_checkpoint
from voxloom.engine.settings import TrainSettings, is_operational
from voxloom.errors import InputError
from voxloom.io.files import PARTIAL_SUFFIX, file_digest, write_atomically, write_failure
from voxloom.io.hub import MODEL_NAME

_log = logging.getLogger(__name__)

SETTINGS_FORMAT = 1
SETTINGS_HEADER = "# The resolved settings of a voxloom run, which rewrites this file.\n"
_LONGEST_NAME = 80
_RUN_FILES = ("config.yaml", "metrics.jsonl", "train.log", "report.html", "previews", "tensorboard")
_WEIGHTS = (MODEL_NAME, "checkpoint.pt", "checkpoints")
_DIGESTS = ".digests.json"


class OtherRunError(InputError):
    """A folder holds something that this run cannot continue, and that only `overwrite` may replace."""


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


def foreign_files(folder: Path, more: Sequence[str]) -> list[Path]:
    """What a run would write over in a folder that holds no run. `more` are the names of the task's own files."""
    config = folder / "config.yaml"
    ours = config.is_file() and SETTINGS_HEADER.strip().encode() in config.read_bytes()
    if ours or (folder / _DIGESTS).exists() or Checkpoints(folder).numbered():
        return []
    names = [*_RUN_FILES, *more]
    if (folder / "checkpoint.pt").exists():
        try:
            read_checkpoint(folder / "checkpoint.pt")
            return []
        except InputError:
            names.append("checkpoint.pt")
    return [path for name in [*names, "checkpoints/best.pt"] if (path := folder / name).exists()]


def clear_run(folder: Path, more: Sequence[str]) -> None:
    """Delete all that has the name of a run's file, and nothing else."""
    for path in (folder / name for name in (*_RUN_FILES, *_WEIGHTS, *more)):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
    write_atomically(folder / _DIGESTS, "{}")


def mark_as_run(folder: Path) -> None:
    if not (folder / _DIGESTS).exists():
        write_atomically(folder / _DIGESTS, "{}")


@contextmanager
def own_file(folder: Path, name: str) -> Iterator[Path]:
    """A block that writes one of a run's files. A version that somebody has changed is kept beside it."""
    path, digests = folder / name, {}
    with suppress(OSError, ValueError):
        digests = json.loads((folder / _DIGESTS).read_bytes())
    if path.is_file() and path.stat().st_size and digests.get(name) not in (None, file_digest(path)):
        names = (path.with_stem(f"{path.stem}.edited-{number}") for number in itertools.count(1))
        kept = path.rename(next(each for each in names if not each.exists()))
        _log.warning("%s has changed since this run wrote it, and is kept as %s.", path, kept.name)
    # A kill between the next two writes must not make the new file look edited.
    write_atomically(folder / _DIGESTS, json.dumps(digests | {name: None}))
    yield path
    write_atomically(folder / _DIGESTS, json.dumps(digests | {name: file_digest(path)}))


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
        raise OtherRunError(
            f"{source} was trained with other settings:{''.join(refused)}\n"
            "Repeat those, choose another --out, or add --overwrite to start anew. "
            "To change settings other than the model's, add --resume CHECKPOINT."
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
