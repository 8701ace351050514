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

import yaml

from voxloom.config import to_plain
from voxloom.engine import seeds
from voxloom.engine.checkpoints import Checkpoints, read_checkpoint
from voxloom.engine.cluster import launch
from voxloom.engine.folder import check_continuable, locked
from voxloom.engine.journal import Journal, text_log
from voxloom.engine.loop import Loop
from voxloom.engine.model_file import MODEL_NAME, initialise, read_model
from voxloom.engine.optimizers import evaluating
from voxloom.engine.ranks import Ranks
from voxloom.engine.settings import TrainSettings
from voxloom.engine.summary import Outcome, describe_model, write_report
from voxloom.engine.task import Task
from voxloom.errors import InputError
from voxloom.io.files import PathLike, existing_file, write_atomically

_log = logging.getLogger(__name__)


def train(
    task: Callable[[Any], Task],
    settings: TrainSettings,
    out: PathLike,
    *,
    resume: PathLike | None = None,
    exit_after: float | None = None,
    dry_run: bool = False,
    origin: Mapping[str, str] | None = None,
) -> Outcome:
    """Train a task in a run folder, or continue the run that is there.

    Args:
        task: A `Task` subclass. Every rank builds it from `settings`, after seeding.
        settings: An instance of `TrainSettings` or of a subclass.
        out: The run folder.
        resume: A checkpoint to continue from, instead of the folder's newest.
        exit_after: Seconds after which to save and return early. SIGTERM and SIGINT do the same.
        dry_run: Do one step and one validation in a temporary folder, and leave `out` alone.
        origin: The line that `config.yaml` starts from. By default it is `task:` and the task's import path.
    """
    named = None if resume is None else existing_file(resume).resolve()
    first_line = origin or {"task": _import_path(task)}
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
        _position(loop, ranks, named)
        ranks.on_first(lambda: _open_records(loop, first_line))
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
    stack.enter_context(locked(folder))
    stack.enter_context(text_log(folder))


def _position(loop: Loop, ranks: Ranks, named: Path | None) -> None:
    """Put the loop where the run should go on: at a checkpoint, at another model's weights, or at the start."""
    source = ranks.on_first(lambda: _choose_checkpoint(loop.folder, named))
    if source is not None:
        ranks.together(lambda: _resume(loop, source, named))
    elif loop.settings.init:
        init = loop.settings.init
        ranks.together(lambda: initialise(loop.task.model, loop.card(), loop.task.heads, init))


def _choose_checkpoint(folder: Path, named: Path | None) -> Path | None:
    try:
        newest = Checkpoints(folder).newest()
    except InputError:
        if named is None:
            raise
        return named
    # Repeating a command that names a checkpoint continues its run; it does not go back again.
    if named and (newest is None or read_checkpoint(newest)["progress"]["origin"] != str(named)):
        return named
    if newest is None and (folder / MODEL_NAME).exists():
        raise InputError(
            f"{folder} holds a model but no checkpoint, so training would replace it. "
            f"Choose another --out, with --init {folder} to start from its weights."
        )
    return newest


def _resume(loop: Loop, source: Path, named: Path | None) -> None:
    state = read_checkpoint(source)
    chosen = named is not None and source.resolve() == named
    check_continuable(state["settings"], loop.settings, source, named=chosen)
    card = loop.card()
    for key in ("architecture", "classes"):
        if state["card"].get(key) != card.get(key):
            raise InputError(
                f"{source} was trained with {key} {state['card'].get(key)}, and this run has {card.get(key)}. "
                "Choose another --out; --init can start from the earlier model."
            )
    try:
        loop.restore(state)
    except (RuntimeError, KeyError, ValueError, TypeError) as error:
        raise InputError(f"{source} does not fit this run's model. Choose another --out. ({error})") from None
    if chosen:
        loop.at.origin = str(named)
    model = loop.folder / MODEL_NAME
    if chosen and not model.exists():  # The best weights stayed behind in another folder.
        loop.at.best, loop.at.validated, loop.at.reported = {}, 0, -1
    elif model.exists():  # The model may be newer than the checkpoint, and must yield only to a better one.
        saved, _ = read_model(model)
        if saved.get("step", 0) > loop.at.step and loop.task.rounds == 1 and chosen:
            loop.at.best = saved.get("metrics", {})
    _log.info("Continuing from %s, at step %d.", source, loop.at.step)


def _open_records(loop: Loop, origin: Mapping[str, str]) -> None:
    text = yaml.safe_dump({**origin, **to_plain(loop.settings)}, sort_keys=False, allow_unicode=True)
    path = loop.folder / "config.yaml"
    if not path.exists() or path.read_bytes() != text.encode():
        write_atomically(path, text)
    loop.journal = Journal(loop.folder, loop.at.step)
    loop.journal.note_settings(loop.at.step, text)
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
