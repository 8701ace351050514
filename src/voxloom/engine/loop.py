"""The training loop: rounds, steps, and what happens between steps."""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from voxloom.config import to_plain
from voxloom.engine import seeds
from voxloom.engine.checkpoints import Checkpoints
from voxloom.engine.cursor import Cursor, Stopped, Stopwatch
from voxloom.engine.folder import is_blank, own_file, write_settings
from voxloom.engine.loader import Batch, load_steps
from voxloom.engine.metrics_logger import MetricsLogger
from voxloom.engine.model_file import write_model
from voxloom.engine.optimizers import EMA, evaluating, learning_rate
from voxloom.engine.ranks import Ranks
from voxloom.engine.recipe import Recipe
from voxloom.engine.settings import OptimizerSettings, TrainSettings
from voxloom.engine.stepper import Stepper
from voxloom.engine.stopping import StopRequests
from voxloom.engine.task import Samples, Task, card_of
from voxloom.errors import InputError, NoResultError, VoxloomError, suggest
from voxloom.io.files import without_folders
from voxloom.io.hub import MODEL_NAME
from voxloom.progress import progress

_log = logging.getLogger(__name__)


@dataclass
class Progress:
    """All that a checkpoint must hold about where a run is."""

    step: int = 0
    round: int = 0
    round_step: int = 0
    position: int = 0
    """Samples used in this round, by all ranks."""
    started: bool = False
    """Whether `advance` has run for this round."""
    ended: bool = False
    """Whether `advance` has ended the run."""
    validated: int = 0
    """The step of the latest validation."""
    reported: int = -1
    """The step of the latest report."""
    bad_steps: int = 0
    best: dict[str, float] = field(default_factory=dict)
    """The scores of the weights in the model file, within this round."""
    milestones: list[int] = field(default_factory=list)
    """Steps whose checkpoints stay, whatever newer ones there are."""
    milestone_hours: float = 0.0
    seconds: dict[str, float] = field(default_factory=dict)
    origin: str | None = None
    """The named checkpoint that the run last resumed from."""


class Loop:
    """Drives one task on one rank. Every rank takes the same path through it."""

    _metrics: MetricsLogger
    """Rank 0 alone has one, from `open_records`."""

    def __init__(self, task: Task, ranks: Ranks, folder: Path, stop: StopRequests, recipe: Recipe) -> None:
        self.task, self.ranks, self.folder, self.stop = task, ranks, folder, stop
        self.recipe = recipe
        self.settings: TrainSettings = task.settings
        self.stepper = Stepper(task, ranks)
        self.ema = EMA(task.model, self.settings.average)
        self.checkpoints = Checkpoints(folder)
        self.stopwatch = Stopwatch()
        self.at = Progress()
        self._unlogged: defaultdict[str, np.ndarray] = defaultdict(lambda: np.zeros(2))
        """Each figure's sum and count since the last record."""

    def cursor(self) -> Cursor:
        return Cursor(
            seed=self.settings.seed,
            round=self.at.round,
            step=self.at.step,
            round_step=self.at.round_step,
            folder=self.folder,
            ranks=self.ranks,
            stopwatch=self.stopwatch,
        )

    def seeded_cursor(self) -> Cursor:
        """The cursor for a call into the task outside a step, with the same randomness on every rank."""
        seeds.reseed(self.settings.seed, seeds.Stream.HOOK, self.at.round, self.at.step, 0)
        return self.cursor()

    def _stoppable_cursor(self) -> Cursor:
        return replace(self.seeded_cursor(), signalled=self.stop.signalled)

    def restore(self, state: Mapping[str, Any]) -> None:
        self.stepper.load_state_dict(state["learning"])
        self.ema.restart()
        if self.ema.decay and state["average"]:
            self.ema.weights = {name: value.to(self.ranks.device) for name, value in state["average"].items()}
        self.task.state.clear()
        self.task.state.update(state["task"])
        self.at = Progress(**state["progress"])
        self.stopwatch.seconds.update(self.at.seconds)
        before, now = state["settings"]["keep"], self.settings.keep
        # What an earlier start was told to keep stays.
        if not now.all and (before["all"] or before["last"] > now.last):
            self.at.milestones = sorted({*self.at.milestones, *self.checkpoints.numbered()})

    def open_records(self) -> None:
        """Begin the run's logs at the present step. Called on rank 0 alone."""
        config = self.folder / "config.yaml"
        if not config.exists() or is_blank(config):
            write_settings(self.folder, self.recipe.as_yaml())
        self._metrics = MetricsLogger(self.folder, self.at.step)
        self._metrics.note_settings(self.at.step, without_folders(self.recipe.as_yaml()))
        self._metrics.note_hyperparameters(self.at.step, self.recipe.settings)

    def run(self, *, dry: bool = False) -> bool:
        """Train to the end and return True, or stop early at a saved step boundary and return False."""
        try:
            while not self.at.ended:
                if not self.at.started:
                    self._start_round()
                    continue
                self._train_round(dry)
                if dry or self.at.round + 1 >= self.task.rounds:
                    break
                self.at = replace(self.at, round=self.at.round + 1, round_step=0, position=0, started=False)
        except Stopped:
            return False
        except torch.OutOfMemoryError:
            raise self._out_of_memory() from None
        return True

    def _out_of_memory(self) -> VoxloomError:
        settings = self.settings
        fixes = ["lower --batch-size and raise --accumulate to match"] if settings.batch_size > 1 else []
        fixes += ["lower --crop"] if hasattr(settings, "crop") else []
        fixes += ["use --precision mixed"] if settings.precision == "full" else []
        message = (
            f"{self.ranks.device} ran out of memory after step {self.at.step}. What {self.folder} had saved is "
            f"untouched. Stop other programs that use it, or {', or '.join(fixes) or 'train a smaller model'}."
        )
        # The other ranks cannot be told, and the command prints only the first one's errors of input.
        return InputError(message) if self.ranks.rank == 0 else VoxloomError(message)

    def _start_round(self) -> None:
        with self.stopwatch.phase("starting rounds"):
            self.at.ended = self.task.advance(self._stoppable_cursor()) is False
        self.at.started = True
        if not self.at.ended:
            self.at.best = {}
            self.ema.restart()
        if self.at.round:  # What `advance` did may have been costly.
            self.save()

    def _train_round(self, dry: bool) -> None:
        at, settings = self.at, self.settings
        samples = self.task.batches(self.seeded_cursor())
        if samples.count < 1:
            raise InputError(f"{settings.data or 'The task'} has no training samples. Check --data.")
        per_step = settings.batch_size * settings.accumulate * self.ranks.size
        per_epoch = samples.count / per_step
        own_length = self.task.round_steps(self.seeded_cursor())
        length = own_length or math.ceil(settings.epochs * per_epoch) or settings.steps
        # Epochs are counted in samples, which the steps so far do not give if the number of ranks has changed.
        lead = at.position // per_step - at.round_step if settings.epochs and not own_length else 0

        def rate_of(optimizer: OptimizerSettings) -> float:
            return learning_rate(optimizer, at.round_step + lead, length, per_epoch)

        end = at.round_step + 1 if dry else length - lead
        if at.round_step < end:
            self.ranks.on_first(lambda: write_settings(self.folder, self.recipe.as_yaml()))
        if at.round_step:  # The run may have been killed between saving and validating.
            self._validate_if_due(per_epoch, at.round_step >= end)
        title = f"Round {at.round + 1} of {self.task.rounds}" if self.task.rounds > 1 else "Training"
        steps = load_steps(samples, settings, self.cursor(), at.position, end - at.round_step)
        with closing(steps), progress(title, end, done=at.round_step, quiet=self.ranks.rank > 0) as bar:  # type: ignore[type-var]
            while at.round_step < end:
                with self.stopwatch.phase("loading"):
                    batches = next(steps)
                    stop = any(self.ranks.together(lambda: self._check(batches)))  # noqa: B023
                if stop:
                    self.save()
                    raise Stopped
                with self.stopwatch.phase("stepping"):
                    figures = self._step(batches, samples, rate_of)
                at.position += per_step
                self._between_steps(per_epoch, at.round_step >= end)
                bar.advance(note=", ".join(f"{k} {v:.3g}" for k, v in figures.items() if k.split("/")[-1] == "loss"))

    def _check(self, batches: list[Batch]) -> bool:
        """Raise what loading raised; otherwise say whether this rank has been asked to stop."""
        for batch in batches:
            if batch.error is not None:
                raise batch.error
        return self.stop.due()

    def _step(
        self, batches: list[Batch], samples: Samples, rate_of: Callable[[OptimizerSettings], float]
    ) -> dict[str, float]:
        at = self.at
        seeds.reseed(self.settings.seed, seeds.Stream.STEP, at.step, self.ranks.rank)
        figures = self.stepper.step([batch.data for batch in batches], self.cursor(), rate_of)
        at.step, at.round_step = at.step + 1, at.round_step + 1
        if figures is None:
            self._note_bad_step([samples.name(index) for batch in batches for index in batch.indices])
            return {}
        at.bad_steps = 0
        self.ema.update(at.round_step)
        for name, value in figures.items():
            self._unlogged[name] += value, 1
        return figures

    def _note_bad_step(self, names: list[str]) -> None:
        self.at.bad_steps += 1
        listed = "; ".join(f"rank {rank}: {', '.join(each)}" for rank, each in enumerate(self.ranks.gather(names)))
        _log.warning("Skipped step %d, whose loss or gradients were not finite. Samples of %s.", self.at.step, listed)
        if self.at.bad_steps >= self.settings.max_bad_steps:
            raise self._diverged(f"{self.at.bad_steps} steps in a row were not finite")

    def _diverged(self, cause: str) -> NoResultError:
        return NoResultError(
            f"Training stopped at step {self.at.step}: {cause}. What {self.folder} had saved is untouched. "
            "Check the samples that train.log names, or lower the learning rate."
        )

    def _due(self, name: str, per_epoch: float, last: bool = False) -> bool:
        """Whether one of `every`'s intervals ends at this step. Unless it is 0, the `last` step of a round ends it."""
        interval, step = self.settings.every.steps(name, per_epoch), self.at.round_step
        return interval > 0 and (last or int(step / interval + 1e-9) > int((step - 1) / interval + 1e-9))

    def _between_steps(self, per_epoch: float, last: bool) -> None:
        at, settings = self.at, self.settings
        if self._due("log", per_epoch, last):
            self._record("train", {name: float(total / count) for name, (total, count) in self._unlogged.items()})
            self._unlogged.clear()
        if last and at.bad_steps >= min(at.round_step, max(2, settings.max_bad_steps // 2)):
            raise self._diverged(f"its last {at.bad_steps} steps were not finite")
        milestone = settings.keep.every_steps and at.step % settings.keep.every_steps == 0
        due = milestone or self._due("save", per_epoch) or self._due("validate", per_epoch)
        if last or (due and not at.bad_steps):
            self.save()
        if self._due("preview", per_epoch, last):
            with self.stopwatch.phase("previewing"):
                self.ranks.on_first(self._preview)
        self._validate_if_due(per_epoch, last)

    def _record(self, phase: str, figures: Mapping[str, float]) -> None:
        at, seconds = self.at, round(sum(self.stopwatch.seconds.values()), 3)
        with self.stopwatch.phase("logging"):
            self.ranks.on_first(lambda: self._metrics.record(phase, at.step, figures, round=at.round, seconds=seconds))

    def _preview(self) -> None:
        with evaluating(self.task.model, self.ema.weights):
            self._metrics.add_previews(self.at.step, self.task.preview(self.seeded_cursor()))

    def _validate_if_due(self, per_epoch: float, last: bool) -> None:
        at = self.at
        if at.validated == at.step or not (last or (self._due("validate", per_epoch) and not at.bad_steps)):
            return
        with self.stopwatch.phase("validating"), evaluating(self.task.model, self.ema.weights):
            # Whole scans and training's crops need blocks of other sizes, and would split each other's cached ones.
            torch.cuda.empty_cache()
            scores = self.task.evaluate(self._stoppable_cursor())
            torch.cuda.empty_cache()
            metrics = self.ranks.gather({name: float(value) for name, value in scores.items()})[0]
        self._record("validation", metrics)
        headline = ", ".join(f"{name} {value:.4g}" for name, value in metrics.items() if "/" not in name)
        best = self._is_best(metrics)
        _log.info("Step %d: %s%s", at.step, headline or "nothing to validate on", " (best)" if best and metrics else "")
        at.validated = at.step
        if best:
            at.best = {name: value for name, value in metrics.items() if math.isfinite(value)}
            with self.stopwatch.phase("saving"):
                self.ranks.on_first(self._write_model)
        self.save(best=best)

    def _write_model(self) -> None:
        with own_file(self.folder, MODEL_NAME) as path:
            write_model(
                path,
                self.ema.weights or self.task.model.state_dict(),
                card_of(self.task, self.at.step) | {"metrics": self.at.best},
            )

    def _is_best(self, metrics: Mapping[str, float]) -> bool:
        name, sign = self.settings.best.metric, 1 if self.settings.best.mode == "max" else -1
        if name is None or not metrics:
            return True
        if name not in metrics:
            raise InputError(f"best.metric is '{name}', which validation does not give. {suggest(name, metrics)}")
        # A tie goes to the newer weights, so that validating the best step again, after a kill, saves it again.
        return name not in self.at.best or sign * metrics[name] >= sign * self.at.best[name]

    def save(self, *, best: bool = False) -> None:
        with self.stopwatch.phase("saving"):
            if not all(bool(parameter.isfinite().all()) for parameter in self.stepper.modules.parameters()):
                raise self._diverged("the weights are no longer finite")
            self.ranks.on_first(lambda: self._write_checkpoint(best))

    def _write_checkpoint(self, best: bool) -> None:
        at, keep = self.at, self.settings.keep
        at.seconds = dict(self.stopwatch.seconds)
        hours, previous = sum(at.seconds.values()) / 3600, max(at.milestones, default=0)
        by_steps = keep.every_steps and at.step // keep.every_steps > previous // keep.every_steps
        by_time = keep.every_hours and hours // keep.every_hours > at.milestone_hours // keep.every_hours
        if (by_steps or by_time) and at.step not in at.milestones:
            at.milestones.append(at.step)
            at.milestone_hours = hours
        state = {
            "recipe": dict(self.recipe.origin),
            "settings": to_plain(self.settings),
            "card": card_of(self.task, self.at.step),
            "progress": asdict(at),
            "learning": self.stepper.state_dict(),
            "average": self.ema.weights,
            "task": self.task.state,
        }
        self.checkpoints.save(state, at.step, best=best)
        if not keep.all:
            self.checkpoints.prune(at.step, keep.last, at.milestones, at.origin)
