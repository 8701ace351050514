"""Training a network on a session's labels, in another process that gives way to the person's."""

import contextlib
import itertools
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import psutil

from voxloom.config import parse_flags, to_plain
from voxloom.engine.metrics_logger import read_records
from voxloom.io.files import without_folders, write_failure
from voxloom.presets import find_recipe

_STOPPED_EARLY = 75
_PATIENCE = 20
"""Seconds that a stopped run gets to save."""


@dataclass(frozen=True)
class Training:
    state: Literal["running", "finished", "failed", "stopped"]
    step: int
    steps: int
    run: Path
    message: str = ""
    """Why it failed."""


class Start(NamedTuple):
    """A model that training may begin with."""

    model: str
    settings: dict[str, Any]
    """Its network's, as in its card."""

    def fits(self, settings: dict[str, Any]) -> bool:
        return settings | {"dropout": 0} == self.settings | {"dropout": 0}


class TrainingProcess:
    """`voxloom train`, with a new run folder under the dataset's `runs`."""

    def __init__(self, dataset: Path, preset: str, steps: int, flags: list[str], start: Start | None) -> None:
        self.steps, self._stopped = steps, False
        words = [preset, f"--data={dataset}", f"--steps={steps}", "--every.log=5", *flags]
        settings = find_recipe(preset).changed(parse_flags(flags)).settings
        if start and not settings.init and start.fits(to_plain(getattr(settings, "model", {}))):
            words.append(f"--init={start.model}")
        threads = os.environ.get("OMP_NUM_THREADS") or str(max(1, (psutil.cpu_count(logical=False) or 1) - 1))
        try:
            self.run = _new_folder(dataset / "runs")
            with self._output.open("wb") as output:
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-m", "voxloom", "train", *words, f"--out={self.run}"],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=output,
                    env=os.environ | {"OMP_NUM_THREADS": threads},
                )
        except OSError as error:
            raise write_failure(dataset / "runs", error) from None
        with contextlib.suppress(psutil.Error):
            psutil.Process(self._process.pid).nice(getattr(psutil, "BELOW_NORMAL_PRIORITY_CLASS", 10))

    @property
    def _output(self) -> Path:
        return self.run.with_suffix(".log")

    def status(self) -> Training:
        code = self._process.poll()
        step = max((record["step"] for record in read_records(self.run)), default=0)
        if code is None:
            return Training("running", step, self.steps, self.run)
        if code == 0:
            return Training("finished", self.steps, self.steps, self.run)
        if self._stopped or code == _STOPPED_EARLY:
            return Training("stopped", step, self.steps, self.run)
        lines = self._output.read_text(errors="replace").strip().splitlines() if self._output.exists() else []
        cause = lines[-1] if lines and code > 0 else f"Training was ended from outside, with code {code}."
        return Training("failed", step, self.steps, self.run, without_folders(cause))

    def stop(self) -> None:
        """It saves first, so `voxloom train` can continue it."""
        if self._process.poll() is None:
            self._stopped = True
            self._process.terminate()

    def close(self) -> None:
        self.stop()
        try:
            self._process.wait(_PATIENCE)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()


def _new_folder(parent: Path) -> Path:
    parent.mkdir(exist_ok=True)
    for folder in (parent / str(number) for number in itertools.count(1)):
        with contextlib.suppress(FileExistsError):
            folder.mkdir()
            break
    return folder
