"""`voxloom.train`: the training command as a function."""

import os
from typing import Any

import torch

from voxloom.engine.folder import default_folder
from voxloom.engine.run import train_recipe
from voxloom.engine.settings import on_device
from voxloom.engine.summary import Outcome
from voxloom.io.files import PathLike
from voxloom.presets import find_recipe


def train(
    preset: PathLike,
    data: PathLike | None = None,
    out: PathLike | None = None,
    *,
    device: torch.device | str | None = None,
    resume: PathLike | None = None,
    exit_after: float | None = None,
    dry_run: bool = False,
    overwrite: bool = False,
    **settings: Any,
) -> Outcome:
    """Train as `voxloom train` does. The same call continues its run, and `voxloom.load` opens what it returns.

    Args:
        preset: A name such as "minkunet-small", a YAML file, or "module:Task".
        data: The dataset, or "simulated".
        out: The run folder. By default it is named from the settings.
        device: "cpu", "cuda" or "cuda:1". By default, the first GPU if there is one.
        resume: A checkpoint to continue from, instead of the folder's newest.
        exit_after: Seconds after which to save and return early.
        dry_run: Do one step and one validation, and keep nothing.
        overwrite: Start anew if `out` holds something that this run cannot continue.
        settings: Any others, as in `steps=500` or `optimizer={"lr": 1e-3}`.
    """
    changes = on_device(device) | settings | ({} if data is None else {"data": data})
    plain = {name: os.fspath(value) if isinstance(value, os.PathLike) else value for name, value in changes.items()}
    recipe = find_recipe(os.fspath(preset)).changed(plain).inheriting()
    folder = default_folder(recipe) if out is None else out
    return train_recipe(recipe, folder, resume=resume, exit_after=exit_after, dry_run=dry_run, overwrite=overwrite)
