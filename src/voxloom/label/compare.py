"""Simulations as recipes, and a sweep of them over strategies and seeds, with one report for all."""

import logging
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from voxloom.engine.recipe import Recipe
from voxloom.engine.run import train_recipe
from voxloom.engine.summary import Outcome
from voxloom.errors import InputError
from voxloom.io.outputs import Outputs
from voxloom.label import results
from voxloom.label.acquisition.strategies import check_dropout, parse_strategy
from voxloom.label.simulate import EVERY_LABEL, SimulateTask, for_simulation
from voxloom.launch import launched_ranks
from voxloom.presets import find_recipe
from voxloom.report.page import write_page
from voxloom.segment.training.task import SegmentTask

_log = logging.getLogger(__name__)


def simulation_recipe(source: str) -> Recipe:
    """The simulation of a segmentation preset or YAML file, or the one that a run's `config.yaml` describes."""
    recipe: Any = find_recipe(source)
    if issubclass(recipe.task, SimulateTask):
        return recipe
    if recipe.task is not SegmentTask:
        raise InputError(f"'{source}' does not train a segmenter. Use a preset such as minkunet-small or spvcnn.")
    origin = {"task": "label-simulate", "from_preset": next(iter(recipe.origin.values()))}
    settings = for_simulation(recipe.settings, recipe.defaults)
    # A run that does not record its preset can at least be told from one of another architecture.
    return Recipe(SimulateTask, settings, SimulateTask.defaults, origin, recipe.given | {"model.architecture"})


def sweep(base: Recipe, strategies: str | None, seeds: str | None) -> dict[str, Recipe]:
    """A recipe for each strategy and seed of two lists with commas, by the name of its folder."""
    runs = {}
    for seed in (seeds or "").strip(", ").split(","):
        for strategy in (strategies or "").strip(", ").split(","):
            supervised = strategy.strip().lower() == results.SUPERVISED
            changes = {name: value for name, value in [("seed", seed), ("strategy", strategy)] if value}
            recipe: Any = base.changed(changes | EVERY_LABEL if supervised else changes)
            name = results.SUPERVISED if supervised else recipe.settings.strategy
            runs[f"{name}-seed{recipe.settings.seed}"] = recipe
    return runs


def compare(
    runs: Mapping[str, Recipe], out: Path, *, exit_after: float | None = None, overwrite: bool = False
) -> dict[str, Outcome]:
    """Train one run after another, each in its folder under `out`, and draw them together in `out/report.html`.

    Returns:
        The outcomes by name. If one has stopped early it is the last, and there is no report yet.
    """
    _check_comparable(runs, out)
    report = Outputs("label simulate", [out / "report.html"], overwrite=overwrite)
    report.check()
    outcomes: dict[str, Outcome] = {}
    started = time.monotonic()
    for name, recipe in runs.items():
        _log.info("Run %d of %d: %s.", len(outcomes) + 1, len(runs), name)
        left = None if exit_after is None else exit_after - (time.monotonic() - started)
        outcomes[name] = train_recipe(recipe, out / name, exit_after=left, overwrite=overwrite)
        if not outcomes[name].finished:
            return outcomes
    with report:
        states = [outcome.state for outcome in outcomes.values()]
        write_page(out / "report.html", "Labelling strategies compared", results.summary(states))
    return outcomes


def _check_comparable(runs: Mapping[str, Recipe], out: Path) -> None:
    if (out / "config.yaml").exists():
        raise InputError(f"{out} holds a run. Several strategies or seeds need a folder of their own as --out.")
    for name, recipe in runs.items():
        settings: Any = recipe.settings
        check_dropout(parse_strategy(settings.strategy), settings.model.dropout)
        if max(launched_ranks(), settings.local_ranks * settings.nodes) > 1:
            raise InputError(
                f"On several ranks, run each strategy and seed by itself, as with --out {out / name}. "
                "This command, on one rank, then draws the finished runs together."
            )
