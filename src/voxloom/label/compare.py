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
from voxloom.label.clicks import CLICK_STRATEGIES, ClickTask, for_clicks
from voxloom.label.simulate import EVERY_LABEL, SimulateTask, for_simulation
from voxloom.launch import launched_ranks
from voxloom.presets import find_recipe
from voxloom.report.page import write_page
from voxloom.segment.training.task import SegmentTask

_log = logging.getLogger(__name__)


def simulation_recipe(source: str, *, clicks: bool = False) -> Recipe:
    """The simulation of a segmentation preset or YAML file, or the one that a run's `config.yaml` describes.

    It is of rounds under a budget of points, or else of a session's `clicks`.
    """
    recipe: Any = find_recipe(source)
    task, name, fitted = (ClickTask, "clicks", for_clicks) if clicks else (SimulateTask, "simulate", for_simulation)
    if issubclass(recipe.task, task):
        return recipe
    if recipe.task is not SegmentTask:
        raise InputError(f"'{source}' does not train a segmenter. Use a preset such as minkunet-small or spvcnn.")
    origin = {"task": f"label-{name}", "from_preset": next(iter(recipe.origin.values()))}
    # A run that does not record its preset can at least be told from one of another architecture.
    given = recipe.given | {"model.architecture"}
    return Recipe(task, fitted(recipe.settings, recipe.defaults), task.defaults, origin, given)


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


def click_sweep(base: Recipe, clicks: str, strategies: str | None, seeds: str | None) -> dict[str, Recipe]:
    """A recipe for each strategy, seed and number of clicks. One number stands for a tenth, a third and all of it."""
    counts = [base.changed({"clicks": each}).settings.clicks for each in clicks.strip(", ").split(",")]  # type: ignore[attr-defined]
    counts = [max(1, counts[0] // part) for part in (10, 3, 1)] if "," not in clicks else counts
    runs = {}
    for seed in (seeds or str(base.settings.seed)).strip(", ").split(","):
        for strategy in (strategies or ",".join(CLICK_STRATEGIES)).strip(", ").lower().split(","):
            strategy = {"random": "random-regions"}.get(strategy.strip(), strategy.strip())
            recipe = base.changed({"seed": seed, "strategy": strategy})
            if strategy == results.SUPERVISED:
                runs[f"{strategy}-seed{recipe.settings.seed}"] = recipe
                continue
            for count in sorted(counts, reverse=True):
                runs[f"{strategy}-{count}-seed{recipe.settings.seed}"] = recipe.changed({"clicks": count})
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
        if all("clicks" in outcome.state for outcome in outcomes.values()):
            sections = results.click_summary(list(outcomes.values()))
        else:
            sections = results.summary([outcome.state for outcome in outcomes.values()])
        write_page(out / "report.html", "Labelling strategies compared", sections)
    return outcomes


def _check_comparable(runs: Mapping[str, Recipe], out: Path) -> None:
    if (out / "config.yaml").exists():
        raise InputError(f"{out} holds a run. Several strategies or seeds need a folder of their own as --out.")
    for name, recipe in runs.items():
        settings: Any = recipe.settings
        if recipe.task is SimulateTask:
            check_dropout(parse_strategy(settings.strategy), getattr(settings.model, "dropout", 0.0))
        if max(launched_ranks(), settings.local_ranks * settings.nodes) > 1:
            raise InputError(
                f"On several ranks, run each strategy and seed by itself, as with --out {out / name}. "
                "This command, on one rank, then draws the finished runs together."
            )
