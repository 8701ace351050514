"""`train`: everything around the loop, from starting the ranks to the closing report."""

import logging
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from voxloom.config import to_plain
from voxloom.engine import seeds
from voxloom.engine.cluster import launch
from voxloom.engine.folder import (
    SETTINGS_HEADER,
    OtherRunError,
    clear_run,
    foreign_files,
    locked,
    mark_as_run,
    own_file,
    settings_yaml,
)
from voxloom.engine.loop import Loop
from voxloom.engine.metrics_logger import Journal, text_log
from voxloom.engine.model_file import MODEL_NAME, read_model
from voxloom.engine.optimizers import evaluating
from voxloom.engine.ranks import Ranks
from voxloom.engine.resume import position, prepare
from voxloom.engine.settings import TrainSettings
from voxloom.engine.stopping import stop_requests
from voxloom.engine.summary import Outcome, describe_model, write_report
from voxloom.engine.task import Task
from voxloom.io.files import PathLike, existing_file, without_folders, write_atomically

_log = logging.getLogger(__name__)


def train(
    task: Callable[[Any], Task],
    settings: TrainSettings,
    out: PathLike,
    *,
    resume: PathLike | None = None,
    exit_after: float | None = None,
    dry_run: bool = False,
    overwrite: bool = False,
    _origin: Mapping[str, str] | None = None,
) -> Outcome:
    """Train a task in a run folder, or continue the run that is there.

    Args:
        task: A `Task` subclass. Every rank builds it from `settings`, after seeding.
        settings: An instance of `TrainSettings` or of a subclass.
        out: The run folder.
        resume: A checkpoint to continue from, instead of the folder's newest.
        exit_after: Seconds after which to save and return early. SIGTERM, SIGUSR1 and SIGINT do the same.
        dry_run: Do one step and one validation in a temporary folder, and leave `out` alone.
        overwrite: If `out` holds a run that cannot be continued, or other files of a run's names, replace them.
        _origin: The line that `config.yaml` starts from. By default it is `task:` and the task's import path.
    """
    named = None if resume is None else existing_file(resume).resolve()
    first_line = _origin or {"task": _import_path(task)}
    with stop_requests(exit_after) as stop, launch(settings) as ranks, ExitStack() as stack:
        if ranks.rank:
            stack.enter_context(_silenced())
        folder = Path(out)
        if dry_run:
            folder = Path(ranks.on_first(lambda: stack.enter_context(tempfile.TemporaryDirectory())))
        built = _build(task, settings, ranks)
        ranks.on_first(lambda: stack.enter_context(locked(folder)))
        try:
            ranks.on_first(lambda: _refuse_foreign_files(folder, built))
            start = prepare(built, ranks, folder, named)
        except OtherRunError:
            needed = [Path(each).resolve() for each in (named, settings.init) if each]
            if not overwrite or any(each.is_relative_to(folder.resolve()) for each in needed):
                raise
            _log.info("Replacing what was in %s.", folder)
            ranks.on_first(lambda: clear_run(folder, built.files))
            built = _build(task, settings, ranks)  # The first may have inherited from the old run.
            start = prepare(built, ranks, folder, named)
        ranks.on_first(lambda: mark_as_run(folder))
        ranks.on_first(lambda: stack.enter_context(text_log(folder)))
        loop = Loop(built, ranks, folder, stop, first_line)
        position(loop, start)
        ranks.on_first(lambda: _open_records(loop))
        loop.before_training = lambda: ranks.on_first(lambda: _write_settings(loop))
        finished = loop.run(dry=dry_run)
        outcome = _close(loop, ranks, finished)
        return replace(outcome, folder=Path(out))


def _import_path(task: Any) -> str:
    task = getattr(task, "func", task)
    script = getattr(sys.modules["__main__"], "__file__", None) if task.__module__ == "__main__" else None
    return f"{Path(script).resolve() if script else task.__module__}:{task.__qualname__}"


@contextmanager
def _silenced() -> Iterator[None]:
    logger = logging.getLogger("voxloom")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


def _build(task: Callable[[Any], Task], settings: TrainSettings, ranks: Ranks) -> Task:
    seeds.reseed(settings.seed, seeds.Stream.SETUP)
    built: list[Task] = []
    ranks.together(lambda: built.append(task(settings)))
    return built[0]


def _refuse_foreign_files(folder: Path, task: Task) -> None:
    if foreign := foreign_files(folder, task.files):
        raise OtherRunError(
            f"{foreign[0]} was not written by a run, and would be replaced. Choose another --out, or add --overwrite."
        )


def _write_settings(loop: Loop) -> None:
    with own_file(loop.folder, "config.yaml") as path:
        write_atomically(path, SETTINGS_HEADER + settings_yaml(loop.recipe, loop.settings))


def _open_records(loop: Loop) -> None:
    config = loop.folder / "config.yaml"
    if not (config.exists() and config.read_bytes().strip(b"\0 \r\n\t")):
        _write_settings(loop)
    loop.journal = Journal(loop.folder, loop.at.step)
    loop.journal.note_settings(loop.at.step, without_folders(settings_yaml(loop.recipe, loop.settings)))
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
    with own_file(loop.folder, "report.html"):
        write_report(outcome, to_plain(loop.settings), sections)
