"""`train`: everything around the loop, from starting the ranks to the closing report."""

import logging
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from voxloom.config import to_plain
from voxloom.engine.devices import launch
from voxloom.engine.folder import OtherRunError, clear_run, locked, mark_as_run, own_file, refuse_foreign_files
from voxloom.engine.guest import borrowed_process
from voxloom.engine.loop import Loop
from voxloom.engine.metrics_logger import text_log
from voxloom.engine.model_file import read_model
from voxloom.engine.optimizers import evaluating
from voxloom.engine.ranks import Ranks
from voxloom.engine.recipe import Recipe
from voxloom.engine.resume import Start, choose_checkpoint, position, prepare
from voxloom.engine.settings import TrainSettings
from voxloom.engine.stopping import stop_requests
from voxloom.engine.summary import Outcome, describe_model, write_report
from voxloom.engine.task import Task
from voxloom.io.files import PathLike, existing_file
from voxloom.io.hub import MODEL_NAME
from voxloom.lazy import import_path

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
) -> Outcome:
    """Train a task in a run folder, or continue the run that is there.

    The global generators of torch, NumPy and Python are seeded for the task, and are put back as they were at the end.

    Args:
        task: A `Task` subclass. Every rank builds it from `settings`, after seeding.
        settings: An instance of `TrainSettings` or of a subclass. To continue a run, they must be the run's.
        out: The run folder.
        resume: A checkpoint to continue from, instead of the folder's newest.
        exit_after: Seconds after which to save and return early. SIGTERM, SIGUSR1 and SIGINT do the same.
        dry_run: Do one step and one validation in a temporary folder, and leave `out` alone.
        overwrite: If `out` holds a run that cannot be continued, or other files of a run's names, replace them.
    """
    recipe = Recipe.fixed(task, settings, {"task": import_path(getattr(task, "func", task))})
    return train_recipe(recipe, out, resume=resume, exit_after=exit_after, dry_run=dry_run, overwrite=overwrite)


def train_recipe(
    recipe: Recipe,
    out: PathLike,
    *,
    resume: PathLike | None = None,
    exit_after: float | None = None,
    dry_run: bool = False,
    overwrite: bool = False,
) -> Outcome:
    """Like `train`, but a run that continues keeps its own value of every setting that the recipe was not `given`."""
    named = None if resume is None else existing_file(resume).resolve()
    with stop_requests(exit_after) as stop, launch(recipe.settings) as ranks, borrowed_process(), ExitStack() as stack:
        torch.backends.cudnn.benchmark = recipe.settings.cudnn_benchmark
        if ranks.rank:
            logging.getLogger("voxloom").setLevel(logging.ERROR)
        folder = Path(ranks.on_first(lambda: stack.enter_context(tempfile.TemporaryDirectory())) if dry_run else out)
        busy = f"Another process is training in {folder}. Wait for it, stop it, or choose another --out."
        ranks.on_first(lambda: stack.enter_context(locked(folder / "config.yaml", busy)))
        task, start = _take_folder(recipe, ranks, folder, named, overwrite)
        ranks.on_first(lambda: mark_as_run(folder))
        ranks.on_first(lambda: stack.enter_context(text_log(folder)))

        loop = Loop(task, ranks, folder, stop, replace(recipe, settings=task.settings))
        position(loop, start)
        ranks.on_first(loop.open_records)
        if not loop.at.step:
            _log.info("%s", describe_model(task.model))
            _log.info("Training in %s, on %d x %s.", folder, ranks.size, ranks.device.type)
        finished = loop.run(dry=dry_run)
        return replace(_close(loop, finished), folder=Path(out))


def _take_folder(
    recipe: Recipe, ranks: Ranks, folder: Path, named: Path | None, overwrite: bool
) -> tuple[Task, Start | None]:
    """The task and where it continues from. What the folder holds is deleted only once a new run is known to start."""
    try:
        ranks.on_first(lambda: refuse_foreign_files(folder, ()))
        task, start = prepare(recipe, ranks, ranks.on_first(lambda: choose_checkpoint(folder, named)), named)
        ranks.on_first(lambda: refuse_foreign_files(folder, task.files))
    except OtherRunError:
        needed = [Path(each).resolve() for each in (named, recipe.settings.init) if each]
        if not overwrite or any(each.is_relative_to(folder.resolve()) for each in needed):
            raise
        task, start = prepare(recipe, ranks, named, named)
        _log.info("Replacing what was in %s.", folder)
        ranks.on_first(lambda: clear_run(folder, task.files))
    return task, start


def _close(loop: Loop, finished: bool) -> Outcome:
    at = loop.at
    outcome = Outcome(loop.folder, finished, at.step, at.best, dict(loop.stopwatch.seconds), loop.task.state)
    if not finished:
        _log.info("Stopped at step %d and saved. The same command continues the run.", at.step)
    elif at.reported == at.step and (loop.folder / "report.html").exists():
        _log.info("This run is finished. Raise --steps to train it further.")
    else:
        loop.ranks.on_first(lambda: _report(loop, outcome))
        at.reported = at.step
        loop.save()
    return outcome


def _report(loop: Loop, outcome: Outcome) -> None:
    path = loop.folder / MODEL_NAME
    with evaluating(loop.task.model, read_model(path)[1] if path.exists() else {}):
        sections = loop.task.report(loop.seeded_cursor())
    with own_file(loop.folder, "report.html"):
        write_report(outcome, to_plain(loop.settings), sections)
