"""Which classes of a segmentation model can move between two scans, judged by their names."""

import re
from collections.abc import Sequence

import numpy as np

from voxloom.errors import InputError, suggest

_MOVABLE = re.compile(
    r"\b(car|truck|bus|van|lorry|trailer|train|tram|boat|vehicle|forklift|(bi|motor)?cycl(e|ist)|(motor)?bike|scooter"
    r"|rider|person|people|pedestrian|human|adult|child|worker|animal|stroller|wheelchair|chair|moving|movable|dynamic)"
    r"(e?s)?\b"
)


def movable_classes(names: Sequence[str], chosen: Sequence[str] | None = None) -> list[str]:
    """The `chosen` names, once they are known to exist; by default, those of vehicles, people, animals and chairs."""
    if chosen is None:
        return [name for name in names if _MOVABLE.search(name.lower().replace("_", " "))]
    for name in chosen:
        if name not in names:
            raise InputError(f"The model has no class '{name}'. {suggest(name, names)}")
    return list(chosen)


def without(labels: np.ndarray, names: Sequence[str], dropped: Sequence[str]) -> np.ndarray:
    """(N,) labels in which the dropped classes are -1, so that `align` leaves their points out."""
    return np.where(np.isin(labels, [names.index(name) for name in dropped]), -1, labels)
