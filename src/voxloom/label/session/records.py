"""What a session tells its caller."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np


@dataclass(frozen=True, eq=False, kw_only=True)
class Region:
    """A question: a few points that probably have one class."""

    key: str
    """By which `Session.region` finds it again."""
    scan: Path
    rows: np.ndarray
    """Its points' rows in that file, ascending."""
    guess: str | None
    """A class's name. It never becomes a label by itself."""
    confidence: float | None
    centre: np.ndarray
    """(3,) in the file's coordinates."""
    radius: float
    context: float
    """How far around the centre a person should see, to tell what it is."""


@dataclass(frozen=True, eq=False)
class Action:
    """What was undone or redone."""

    kind: str
    """`answer`, `skip` or `label`."""
    scan: Path
    rows: np.ndarray
    number: int
    """The class, or -1."""


@dataclass(frozen=True, kw_only=True)
class Progress:
    version: int
    guesses: int
    """It rises when predictions change though `version` does not, as when a trained network is taken up."""
    answers: int
    skips: int
    points: dict[int, int]
    """Those labelled, by class number."""
    clicks: dict[int, int]
    """Answers and other labellings, by class number."""
    can_undo: bool
    can_redo: bool
    agreement: float | None
    """The share of the last twenty guesses that were right."""
    prepared: float
    """From 0 to 1."""
    problem: str | None
    """What last failed in the background, such as a scan that cannot be read."""
