"""Checkpoints: written whole or not at all, checked when read, and pruned by policy."""

import contextlib
import io
import logging
import os
import re
import shutil
import tempfile
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from voxloom.config import to_plain
from voxloom.engine.upgrades import upgrade_card, upgrade_origin
from voxloom.errors import InputError
from voxloom.io.files import atomic_path, existing_file, write_atomically, write_failure
from voxloom.io.stored import check_format
from voxloom.io.text.yaml_file import read_yaml

_log = logging.getLogger(__name__)

CHECKPOINT_FORMAT = 1


class DamagedCheckpointError(InputError):
    """A checkpoint that cannot be trusted."""


class Checkpoints:
    """A run's `checkpoint.pt`, which is its newest, and the numbered and best ones under `checkpoints/`."""

    def __init__(self, folder: Path) -> None:
        self.last = folder / "checkpoint.pt"
        self.archive = folder / "checkpoints"
        self.best = self.archive / "best.pt"

    def numbered(self) -> dict[int, Path]:
        """The numbered checkpoints by step, oldest first."""
        matches = ((re.fullmatch(r"step-(\d+)\.pt", path.name), path) for path in self.archive.glob("step-*.pt"))
        return dict(sorted((int(match[1]), path) for match, path in matches if match))

    def save(self, state: Mapping[str, Any], step: int, *, best: bool = False) -> None:
        # Through memory, because torch's file writer reports a full disk as an unrelated error.
        content = io.BytesIO()
        torch.save({"format": CHECKPOINT_FORMAT, **_loadable(state)}, content)
        path = self.archive / f"step-{step:08d}.pt"
        write_atomically(path, content.getbuffer())
        for alias in [self.best, self.last] if best else [self.last]:
            with atomic_path(alias) as temporary:
                try:
                    os.link(path, temporary)
                except OSError:  # The file system has no hard links.
                    shutil.copyfile(path, temporary)

    def prune(self, step: int, last: int, milestones: list[int], named: str | None) -> None:
        """Delete checkpoints up to `step`, but for the `last` newest, the milestones and one that the user named."""
        earlier = [(number, path) for number, path in self.numbered().items() if number <= step]
        for number, path in earlier[:-last]:
            if number not in milestones and str(path.resolve()) != named:
                path.unlink(missing_ok=True)

    def set_aside(self, step: int, model: Path) -> None:
        """Keep what was trained after `step` in a folder of its own, where no resume will fall back on it."""
        later = [path for number, path in self.numbered().items() if number > step]
        if later:
            try:
                aside = Path(tempfile.mkdtemp(prefix=f"after-step-{step}-", dir=self.archive))
                for path in filter(Path.exists, (model, self.best)):
                    shutil.copy(path, aside)
                for path in later:
                    path.rename(aside / path.name)
            except OSError as error:
                raise write_failure(self.archive, error) from None
            _log.info("The checkpoints after step %d are now in %s.", step, aside)

    def newest(self) -> Path | None:
        """The newest whole checkpoint, after naming any damaged ones; None if the run has never saved."""
        candidates = [path for path in (self.last, *reversed(self.numbered().values()), self.best) if path.exists()]
        for path in candidates:
            try:
                read_checkpoint(path)
                return path
            except DamagedCheckpointError:
                _log.warning("%s is damaged, so the checkpoint before it will be used.", path)
        if candidates:
            raise InputError(
                f"{candidates[0]} is damaged, and the run has no whole checkpoint. Restore one from a backup, "
                "or start again with another --out; --init can take this run's model.safetensors."
            )
        return None


def read_checkpoint(path: Path) -> dict[str, Any]:
    """A checkpoint's content, on the CPU. Reading runs no code from the file."""
    existing_file(path)
    try:
        with zipfile.ZipFile(path) as archive:  # torch does not verify the checksums that it writes.
            if archive.testzip() is not None:
                raise zipfile.BadZipFile
        state = torch.load(path, map_location="cpu", weights_only=True)
        version = int(state["format"])
    except Exception:  # A damaged archive or pickle can raise nearly anything.
        raise DamagedCheckpointError(f"{path} is damaged or is not a voxloom checkpoint. Name another.") from None
    check_format(path, version, CHECKPOINT_FORMAT)
    return _upgraded(state, path)


def _upgraded(state: dict[str, Any], path: Path) -> dict[str, Any]:
    """The checkpoint's upgrade step. Its settings have theirs once their class is known."""
    origin = state.get("recipe", {})
    if not origin:  # voxloom 0.1 named the preset in config.yaml alone.
        folder = path.parent.parent if path.parent.name == "checkpoints" else path.parent
        with contextlib.suppress(InputError):
            origin = read_yaml(folder / "config.yaml")
    return state | {"recipe": upgrade_origin(origin), "card": upgrade_card(state.get("card", {}))}


def _loadable(value: Any) -> Any:
    """NumPy scalars and paths would save, and then fail to load under `weights_only`."""
    if isinstance(value, torch.Tensor):
        return value
    if isinstance(value, np.ndarray):
        raise InputError("A task's state cannot hold NumPy arrays. Keep them as tensors, with torch.from_numpy.")
    if isinstance(value, Mapping):
        return {_loadable(key): _loadable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (tuple if isinstance(value, tuple) else list)(map(_loadable, value))
    plain = to_plain(value)
    if not isinstance(plain, bool | int | float | str | dict | None):
        raise InputError(f"A task's state can hold tensors and primitives only, not a {type(value).__name__}.")
    return plain
