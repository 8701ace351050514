"""Where a run goes on from: a checkpoint, another model's weights, or the start."""

import logging
import math
from collections.abc import Mapping
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any, NamedTuple

from voxloom.config import differences, to_plain
from voxloom.engine import seeds
from voxloom.engine.checkpoints import Checkpoints, read_checkpoint
from voxloom.engine.folder import OtherRunError
from voxloom.engine.lineage import as_earlier_data, same_data
from voxloom.engine.loop import Loop
from voxloom.engine.model_file import initial_weights, read_model
from voxloom.engine.ranks import Ranks
from voxloom.engine.recipe import Recipe
from voxloom.engine.settings import TrainSettings, is_operational
from voxloom.engine.task import Task, card_of
from voxloom.engine.upgrades import upgrade_settings
from voxloom.errors import InputError
from voxloom.io.hub import MODEL_NAME

_log = logging.getLogger(__name__)

_START_ANEW = "Choose another --out, with --init to start from the earlier model; or add --overwrite to start anew."


class Start(NamedTuple):
    """The checkpoint that a run continues from."""

    source: Path
    state: dict[str, Any]
    named: bool
    """Whether the user asked for it."""


def prepare(recipe: Recipe, ranks: Ranks, source: Path | None, named: Path | None) -> tuple[Task, Start | None]:
    """Build the task, with what it inherits from the checkpoint `source` or else from the `init` model.

    Raises:
        OtherRunError: If the recipe may not continue that checkpoint. One that the user `named` allows more changes.
    """
    if source is None:
        return ranks.on_each(lambda: _new_task(recipe)), None
    start = Start(source, ranks.on_each(lambda: read_checkpoint(source)), source.resolve() == named)
    return ranks.on_each(lambda: _continued_task(recipe, start)), start


def position(loop: Loop, start: Start | None) -> None:
    """Bring a new loop to where its run stands."""
    ranks = loop.ranks
    if start is not None:
        ranks.together(lambda: _restore(loop, start))
        if start.named:
            loop.at.origin = str(start.source.resolve())
            ranks.on_first(lambda: loop.checkpoints.set_aside(loop.at.step, loop.folder / MODEL_NAME))
            loop.save()
        _log.info("Continuing from %s, at step %d.", start.source, loop.at.step)
    elif init := loop.settings.init:
        weights = ranks.on_each(lambda: initial_weights(loop.task.model, card_of(loop.task), loop.task.heads, init))
        fresh = loop.task.model.load_state_dict(weights, strict=False).missing_keys
        _log.info("Starting from %s%s.", init, ", with a new head because the classes differ" if fresh else "")


def choose_checkpoint(folder: Path, named: Path | None) -> Path | None:
    """The checkpoint to continue from: the one that the user named, or the folder's newest. None for a new run."""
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


def _build(recipe: Recipe) -> Task:
    seeds.reseed(recipe.settings.seed, seeds.Stream.SETUP)
    return recipe.task(recipe.settings)


def _new_task(recipe: Recipe) -> Task:
    task = _build(recipe)
    if init := task.settings.init:
        card = read_model(init)[0]
        if card.get("architecture") == card_of(task)["architecture"]:
            task.earlier_data = as_earlier_data(card)
            task.inherit(card, continuing=False)
        initial_weights(task.model, card_of(task), task.heads, init)  # To refuse it before anything is deleted.
    return task


def _continued_task(recipe: Recipe, start: Start) -> Task:
    stored = upgrade_settings(start.state["settings"], type(recipe.settings))
    continued = recipe.continuing(start.state["recipe"], stored)
    _check_settings(stored, continued.settings, start)
    if kept := differences(to_plain(recipe.settings), to_plain(continued.settings)):
        _log.info("The run keeps its own %s.", ", ".join(f"{key} {value}" for key, (_, value) in kept.items()))
    task, saved = _build(continued), start.state["card"]
    _check_card(saved, task, "architecture", start.source)
    if same_data(saved, card_of(task)):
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
    return task


def _check_settings(stored: Mapping[str, Any], settings: TrainSettings, start: Start) -> None:
    """Refuse settings that would make a run something other than what its folder says.

    A checkpoint that the user has named may continue under other settings, but never with another model.
    """
    refused = []
    for key, (old, new) in differences(stored, to_plain(settings)).items():
        if is_operational(key) or _is_newer(key, stored, settings) or (key == "init" and new is None):
            continue
        moved = key in ("data", "init") and old and new and Path(old).name == Path(new).name
        shapes_the_state = key.partition(".")[0] == "model" or key.endswith("optimizer.name")
        if moved or (start.named and not shapes_the_state):
            _log.warning("Continuing with %s changed from %s to %s.", key, old, new)
        else:
            refused.append(f"\n  {key}: {old} -> {new}")
    if refused:
        raise OtherRunError(
            f"{start.source} was trained with other settings:{''.join(refused)}\n"
            "Repeat those, choose another --out, or add --overwrite to start anew. "
            "To change settings other than the model's, add --resume CHECKPOINT."
        )


def _is_newer(key: str, stored: Any, settings: Any) -> bool:
    """Whether a user's own task has gained a dotted setting since its checkpoint. No upgrade step knows of those."""
    name, _, rest = key.partition(".")
    if not (is_dataclass(settings) and isinstance(stored, Mapping) and hasattr(settings, name)):
        return False
    return name not in stored or _is_newer(rest, stored[name], getattr(settings, name))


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
    now = card_of(task).get(key)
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
