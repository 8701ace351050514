"""Where a run goes on from: a checkpoint, another model's weights, or the start."""

import logging
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from voxloom.engine.checkpoints import Checkpoints, read_checkpoint
from voxloom.engine.folder import check_continuable
from voxloom.engine.loop import Loop
from voxloom.engine.model_file import MODEL_NAME, initialise, read_model
from voxloom.errors import InputError

_log = logging.getLogger(__name__)


def position(loop: Loop, named: Path | None) -> None:
    """Bring a new loop to where its run stands, or to the checkpoint that the user has `named`."""
    ranks, init = loop.ranks, loop.settings.init
    source = ranks.on_first(lambda: _choose_checkpoint(loop.folder, named))
    if source is None:
        if init:
            ranks.together(lambda: initialise(loop.task.model, loop.card(), loop.task.heads, init))
        return
    chosen = source.resolve() == named
    ranks.together(lambda: _restore(loop, source, chosen))
    if chosen:
        loop.at.origin = str(named)
        ranks.on_first(lambda: loop.checkpoints.set_aside(loop.at.step, loop.folder / MODEL_NAME))
        loop.save()
    _log.info("Continuing from %s, at step %d.", source, loop.at.step)


def _choose_checkpoint(folder: Path, named: Path | None) -> Path | None:
    own = named is not None and named.is_relative_to(folder.resolve())
    try:
        newest = Checkpoints(folder).newest()
    except InputError:
        if named is None:
            raise
        return named
    if named and newest and read_checkpoint(newest)["progress"]["origin"] == str(named):
        return newest  # Repeating a command that names a checkpoint continues its run; it does not go back again.
    if named and newest and not own:
        raise InputError(f"{folder} holds a run already, and {named} is not part of it. Choose another --out.")
    if newest is None and not own and (folder / MODEL_NAME).exists():
        raise InputError(
            f"{folder} holds a model but no checkpoint, so training would replace it. "
            f"Choose another --out, with --init {folder} to start from its weights."
        )
    return named or newest


def _restore(loop: Loop, source: Path, chosen: bool) -> None:
    state = read_checkpoint(source)
    check_continuable(state["settings"], loop.settings, source, named=chosen)
    _check_card(state["card"], loop.card(), ("architecture", "classes"), source)
    try:
        loop.restore(state)
    except (RuntimeError, KeyError, ValueError, TypeError) as error:
        raise InputError(f"{source} does not fit this run's model. Choose another --out. ({error})") from None
    if not chosen:  # Inputs are scaled by what the data holds, so other data would change them under the weights.
        _check_card(state["card"], loop.card(), ("preprocessing",), source)
    try:
        card, _ = read_model(loop.folder)
    except InputError:  # The best weights stayed behind in another folder, or were lost. Validation writes new ones.
        loop.at.best, loop.at.validated, loop.at.reported = {}, 0, -1
    else:
        if card.get("step", 0) > loop.at.step and loop.task.rounds == 1:  # It yields only to a better one.
            loop.at.best = card.get("metrics", {})


def _check_card(saved: Mapping[str, Any], card: Mapping[str, Any], keys: tuple[str, ...], source: Path) -> None:
    for key in keys:
        if not _alike(saved.get(key), card.get(key)):
            raise InputError(
                f"{source} was trained with {key} {saved.get(key)}, and this run has {card.get(key)}: has the data "
                "changed? Choose another --out, with --init to start from the earlier model."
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
