"""A run in brief: the model's size, the closing table and `report.html`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torch import nn

from voxloom.config import flatten
from voxloom.engine.folder import PREVIEWS
from voxloom.engine.metrics_logger import read_records
from voxloom.progress import aligned, duration
from voxloom.report.page import write_page
from voxloom.report.sections import Curves, Line, Picture, Section, Table


@dataclass(frozen=True)
class Outcome:
    """How a call to `train` ended."""

    folder: Path
    finished: bool
    """False if it stopped early, on a signal or at `exit_after`. The same call continues it."""
    step: int
    metrics: dict[str, float]
    """The validation scores of the weights in `model.safetensors`."""
    seconds: dict[str, float]
    """Time by phase, over all starts of the run."""
    state: dict[str, Any]
    """The task's state."""

    def __fspath__(self) -> str:
        """The run folder, so that `voxloom.load` takes an outcome."""
        return str(self.folder)

    def __str__(self) -> str:
        rows = [("run", str(self.folder)), ("steps", f"{self.step}{'' if self.finished else ', stopped early'}")]
        rows += [(name, f"{value:.4g}") for name, value in self.metrics.items()]
        return aligned(rows + [(f"time {name}", text) for name, text in _time_rows(self.seconds)])


def _time_rows(seconds: Mapping[str, float]) -> list[tuple[str, str]]:
    total = sum(seconds.values()) or 1.0
    return [(name, f"{duration(spent)} ({spent / total:.0%})") for name, spent in seconds.items()]


def describe_model(model: nn.Module) -> str:
    """Parameter counts of a model and of its parts."""
    rows = []
    for name, part in [*model.named_children(), (type(model).__name__, model)]:
        count = sum(parameter.numel() for parameter in part.parameters())
        frozen = sum(parameter.numel() for parameter in part.parameters() if not parameter.requires_grad)
        if count:
            rows.append((name, f"{count:>12,} parameters" + (f", {frozen:,} frozen" if frozen else "")))
    return aligned(rows)


def write_report(outcome: Outcome, settings: Mapping[str, Any], own: Sequence[Section]) -> None:
    """The task's own sections, then the scores, curves, latest previews, time and settings."""
    records = read_records(outcome.folder)
    scores = [(name, value) for name, value in outcome.metrics.items() if "/" not in name]
    sections: list[Section] = [*own, *([Table("Validation scores", ("Score", "Value"), scores)] if scores else [])]
    for phase, title in [("train", "Training loss"), ("validation", "Validation")]:
        lines = _lines([record for record in records if record["phase"] == phase], phase)
        sections += [Curves(title, lines, x_label="step")] if lines else []
    latest = {path.stem.rpartition("-")[0]: path for path in sorted(outcome.folder.glob(PREVIEWS))}
    sections += [Picture(f"Preview: {name}", np.asarray(Image.open(path))) for name, path in latest.items()]
    sections.append(Table("Time", ("Phase", "Spent"), _time_rows(outcome.seconds)))
    sections.append(Table("Settings", ("Name", "Value"), [(k, str(v)) for k, v in flatten(settings).items()]))
    write_page(outcome.folder / "report.html", f"Run {outcome.folder.resolve().name}", sections)


def _lines(records: list[dict[str, Any]], phase: str) -> list[Line]:
    names = dict.fromkeys(name for record in records for name in record)
    hidden = ("phase", "step", "round", "seconds", "lr", "gradient_norm")
    shown = [name for name in names if name.rpartition("/")[2] not in hidden and (phase == "train" or "/" not in name)]
    having = {name: [record for record in records if name in record] for name in shown}
    return [Line(name, [each["step"] for each in some], [each[name] for each in some]) for name, some in having.items()]
