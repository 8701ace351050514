"""Where a run goes on from: a checkpoint, another model's weights, or the start."""

import logging
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from voxloom.config import to_plain
from voxloom.engine.checkpoints import Checkpoints, read_checkpoint
from voxloom.engine.folder import OtherRunError, check_continuable
from voxloom.engine.lineage import as_earlier_data, same_data
from voxloom.engine.loop import Loop
from voxloom.engine.model_file import MODEL_NAME, initialise, read_model
from voxloom.engine.ranks import Ranks
from voxloom.engine.task import Task
from voxloom.errors import InputError

_log = logging.getLogger(__name__)

_START_ANEW = "Choose another --out, with --init to start from the earlier model; or add --overwrite to start anew."


class Start(NamedTuple):
    """The checkpoint that a run continues from."""

    source: Path
    state: dict[str, Any]
    named: bool
    """Whether the user asked for it."""


def prepare(task: Task, ranks: Ranks, folder: Path, named: Path | None) -> Start | None:
    """Find where the run stands, check that this task may continue it, and tell the task what it inherits."""
    source = ranks.on_first(lambda: _choose_checkpoint(folder, named))
    if source is None:
        if task.settings.init:
            ranks.together(lambda: _inherit_from_model(task))
        return None
    starts: list[Start] = []
    ranks.together(lambda: starts.append(Start(source, read_checkpoint(source), source.resolve() == named)))
    ranks.together(lambda: _inherit_from_checkpoint(task, starts[0]))
    return starts[0]


def position(loop: Loop, start: Start | None) -> None:
    """Bring a new loop to where its run stands."""
    ranks, init = loop.ranks, loop.settings.init
    if start is None:
        if init:
            ranks.together(lambda: initialise(loop.task.model, loop.card(), loop.task.heads, init))
        return
    ranks.together(lambda: _restore(loop, start))
    if start.named:
        loop.at.origin = str(start.source.resolve())
        ranks.on_first(lambda: loop.checkpoints.set_aside(loop.at.step, loop.folder / MODEL_NAME))
        loop.save()
    _log.info("Continuing from %s, at step %d.", start.source, loop.at.step)


def _choose_checkpoint(folder: Path, named: Path | None) -> Path | None:
    own = named is not None and named.is_relative_to(folder.resolve())
    try:
        newest = Checkpoints(folder).newest()
    except InputError as error:
        if named is None:
            raise OtherRunError(str(error)) from None
        return named
    if named and newest and read_checkpoint(newest)["progress"]["origin"] == str(named):
        return newest  # Repeating a command that names a checkpoint continues its run; it does not go back again.
    if named and newest and not own:
        raise OtherRunError(f"{folder} holds a run already, and {named} is not part of it. Choose another --out.")
    if newest is None and not own and (folder / MODEL_NAME).exists():
        raise OtherRunError(
            f"{folder} holds a model but no checkpoint, so training would replace it. "
            f"Choose another --out, with --init {folder} to start from its weights; or add --overwrite."
        )
    return named or newest


def _inherit_from_model(task: Task) -> None:
    card, _ = read_model(task.settings.init)
    if card.get("architecture") == task.card().get("architecture", "custom"):  # `initialise` refuses any other.
        task.earlier_data = as_earlier_data(card)
        task.inherit(card, continuing=False)


def _inherit_from_checkpoint(task: Task, start: Start) -> None:
    saved = start.state["card"]
    check_continuable(start.state["settings"], task.settings, start.source, named=start.named)
    _check_card(saved, task, "architecture", start.source)
    if same_data(saved, to_plain(task.card())):
        task.earlier_data = saved.get("training_data", {}).get("earlier", {})
    elif start.named:
        task.earlier_data = as_earlier_data(saved)
    else:
        raise OtherRunError(
            f"{start.source} was trained on other data: {task.settings.data} has changed since. {_START_ANEW}"
        )
    task.inherit(saved, continuing=True)
    _check_card(saved, task, "classes", start.source)
    if not start.named:
        _check_card(saved, task, "preprocessing", start.source)


def _restore(loop: Loop, start: Start) -> None:
    try:
        loop.restore(start.state)
    except (RuntimeError, KeyError, ValueError, TypeError) as error:
        raise InputError(f"{start.source} does not fit this run's model. Choose another --out. ({error})") from None
    try:
        card, _ = read_model(loop.folder)
    except InputError:  # The best weights stayed behind in another folder, or were lost. Validation writes new ones.
        loop.at.best, loop.at.validated, loop.at.reported = {}, 0, -1
    else:
        if card.get("step", 0) > loop.at.step and loop.task.rounds == 1:  # It yields only to a better one.
            loop.at.best = card.get("metrics", {})


def _check_card(saved: Mapping[str, Any], task: Task, key: str, source: Path) -> None:
    now = to_plain({"architecture": "custom", **task.card()}).get(key)
    if not _alike(saved.get(key), now):
        raise OtherRunError(
            f"{source} was trained with {key} {saved.get(key)}, and this run has {now}: has the data changed? "
            + _START_ANEW
        )


def _alike(saved: Any, now: Any) -> bool:
    """Equal, but for rounding that differs between machines and for entries that newer versions add."""
    if isinstance(saved, dict) and isinstance(now, dict):
        return all(_alike(value, now.get(key)) for key, value in saved.items())
    if isinstance(saved, list) and isinstance(now, list):
        return len(saved) == len(now) and all(map(_alike, saved, now))
    if isinstance(saved, float) and isinstance(now, float):
        return math.isclose(saved, now, rel_tol=1e-4, abs_tol=1e-6)
    return saved == now
