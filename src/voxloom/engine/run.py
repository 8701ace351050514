"""`train`: everything around the loop, from starting the ranks to the closing report."""

import logging
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from voxloom.config import to_plain
from voxloom.engine import seeds
from voxloom.engine.cluster import launch
from voxloom.engine.folder import locked, settings_yaml
from voxloom.engine.journal import Journal, text_log
from voxloom.engine.loop import Loop
from voxloom.engine.model_file import MODEL_NAME, read_model
from voxloom.engine.optimizers import evaluating
from voxloom.engine.ranks import Ranks
from voxloom.engine.resume import position
from voxloom.engine.settings import TrainSettings
from voxloom.engine.summary import Outcome, describe_model, write_report
from voxloom.engine.task import Task
from voxloom.errors import InputError
from voxloom.io.files import PathLike, existing_file, write_atomically

_log = logging.getLogger(__name__)

_HEADER = "# The resolved settings of a voxloom run, which rewrites this file.\n"


def train(
    task: Callable[[Any], Task],
    settings: TrainSettings,
    out: PathLike,
    *,
    resume: PathLike | None = None,
    exit_after: float | None = None,
    dry_run: bool = False,
    _origin: Mapping[str, str] | None = None,
) -> Outcome:
    """Train a task in a run folder, or continue the run that is there.

    Args:
        task: A `Task` subclass. Every rank builds it from `settings`, after seeding.
        settings: An instance of `TrainSettings` or of a subclass.
        out: The run folder.
        resume: A checkpoint to continue from, instead of the folder's newest.
        exit_after: Seconds after which to save and return early. SIGTERM and SIGINT do the same.
        dry_run: Do one step and one validation in a temporary folder, and leave `out` alone.
        _origin: The line that `config.yaml` starts from. By default it is `task:` and the task's import path.
    """
    named = None if resume is None else existing_file(resume).resolve()
    first_line = _origin or {"task": _import_path(task)}
    with _stop_requests(exit_after) as should_stop, launch(settings) as ranks, ExitStack() as stack:
        if ranks.rank:
            stack.enter_context(_silenced())
        folder = Path(out)
        if dry_run:
            folder = Path(ranks.on_first(lambda: stack.enter_context(tempfile.TemporaryDirectory())))
        seeds.reseed(settings.seed, seeds.Stream.SETUP)
        built: list[Task] = []
        ranks.together(lambda: built.append(task(settings)))
        loop = Loop(built[0], ranks, folder, should_stop)
        ranks.on_first(lambda: _occupy(folder, stack))
        position(loop, named)
        ranks.on_first(lambda: _open_records(loop, first_line))
        loop.before_training = lambda: ranks.on_first(lambda: _write_settings(loop, first_line))
        finished = loop.run(dry=dry_run)
        outcome = _close(loop, ranks, finished)
        return replace(outcome, folder=Path(out))


def _import_path(task: Any) -> str:
    task = getattr(task, "func", task)
    script = getattr(sys.modules["__main__"], "__file__", None) if task.__module__ == "__main__" else None
    return f"{Path(script).resolve() if script else task.__module__}:{task.__qualname__}"


@contextmanager
def _stop_requests(exit_after: float | None) -> Iterator[Callable[[], bool]]:
    """Signals only set a flag. Ranks compare flags at each step boundary, so all of them save and stop together."""
    deadline = time.monotonic() + (float("inf") if exit_after is None else exit_after)
    received: list[int] = []

    def note(number: int, frame: object) -> None:
        if number == signal.SIGINT and received.count(number) >= 2:
            raise KeyboardInterrupt
        received.append(number)

    numbers = (signal.SIGTERM, signal.SIGINT) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, note) for number in numbers}
    try:
        yield lambda: bool(received) or time.monotonic() >= deadline
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


@contextmanager
def _silenced() -> Iterator[None]:
    logger = logging.getLogger("voxloom")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


def _occupy(folder: Path, stack: ExitStack) -> None:
    config = folder / "config.yaml"
    if config.is_file() and _HEADER.strip().encode() not in config.read_bytes():
        raise InputError(f"{config} was not written by a run, and would be replaced. Choose another --out.")
    stack.enter_context(locked(folder))
    stack.enter_context(text_log(folder))


def _settings_text(loop: Loop, origin: Mapping[str, str]) -> str:
    return _HEADER + settings_yaml(origin, loop.settings)


def _write_settings(loop: Loop, origin: Mapping[str, str]) -> None:
    write_atomically(loop.folder / "config.yaml", _settings_text(loop, origin))


def _open_records(loop: Loop, origin: Mapping[str, str]) -> None:
    if not (loop.folder / "config.yaml").exists():
        _write_settings(loop, origin)
    loop.journal = Journal(loop.folder, loop.at.step)
    loop.journal.note_settings(loop.at.step, _settings_text(loop, origin))
    if not loop.at.step:
        _log.info("%s", describe_model(loop.task.model))
        _log.info("Training in %s, on %d x %s.", loop.folder, loop.ranks.size, loop.ranks.device.type)


def _close(loop: Loop, ranks: Ranks, finished: bool) -> Outcome:
    at = loop.at
    outcome = Outcome(loop.folder, finished, at.step, at.best, dict(loop.stopwatch.seconds), loop.task.state)
    if not finished:
        _log.info("Stopped at step %d and saved. The same command continues the run.", at.step)
    elif at.reported == at.step and (loop.folder / "report.html").exists():
        _log.info("This run is finished. Raise --steps to train it further.")
    else:
        ranks.on_first(lambda: _report(loop, outcome))
        at.reported = at.step
        loop.save()
    return outcome


def _report(loop: Loop, outcome: Outcome) -> None:
    path = loop.folder / MODEL_NAME
    with evaluating(loop.task.model, read_model(path)[1] if path.exists() else {}):
        sections = loop.task.report(loop.seeded_cursor())
    write_report(outcome, to_plain(loop.settings), sections)
