"""What training the two stages shares: their people, and the batches of those."""

import functools
import logging
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from voxloom.config import require
from voxloom.datasets.people.dataset import Loaded, open_people
from voxloom.datasets.sources import warn_no_validation
from voxloom.engine.cursor import Cursor
from voxloom.engine.task import Samples, Task
from voxloom.report.sections import Section, Table

_log = logging.getLogger(__name__)


class StageTask(Task):
    """A batch is (B, K, H, W) planes and (B, 3, H, W) photographs. Settings need `dataset`, `flip` and `model`."""

    needs_photos: ClassVar[bool]

    def __init__(self, settings: Any) -> None:
        super().__init__(settings)
        self.data = data = open_people(settings.data, settings.dataset, settings.model.resolution)
        require(
            len(data.train) > 0,
            f"{settings.data} has no people to train on: all are in validation or test folders. Add a train one.",
        )
        if not data.validation:
            warn_no_validation(settings.data, "people")
        _log.info("%d people train and %d validate.", len(data.train), len(data.validation))
        self.load_people(data.frame(settings.model.resolution))

    def load_people(self, frame: tuple[int, int]) -> None:
        """At a height and a width in pixels. Pictures of other proportions are padded."""
        self.train = Loaded(self.data.train, self.data.parts, frame, photos=self.needs_photos)
        self.validation = Loaded(self.data.validation, self.data.parts, frame, photos=self.needs_photos)

    def inherit(self, card: Mapping[str, Any], *, continuing: bool) -> None:
        """The earlier model's frame stays, unless the resolution differs. Nobody whom it has seen validates."""
        self.data = self.data.without(self.earlier_data.get("fingerprints", ()))
        frame = tuple(card["preprocessing"]["frame"])
        self.load_people(frame if max(frame) == self.settings.model.resolution else self.train.frame)

    def batches(self, cursor: Cursor) -> Samples:
        load = functools.partial(_load, self.train, self.data.mirror if self.settings.flip else None)
        return Samples(len(self.train), load, name=[person.name for person in self.data.train].__getitem__)

    def report(self, cursor: Cursor) -> list[Section]:
        """Which of the dataset's labels each class stands for."""
        names, parts = self.data.names, self.data.parts
        members = [", ".join(names.get(value, str(value)) for value in values) for values in parts.values]
        rows = list(zip(range(len(members)), parts.names, members, strict=True))
        return [Table(f"Classes of {self.data.name}", ("Index", "Class", "Stands for"), rows)]


def _load(people: Loaded, mirror: tuple[int, ...] | None, index: int, rng: np.random.Generator) -> list[Tensor]:
    """Half are mirrored, if `mirror` gives the classes' mirror images."""
    planes, photo = people[index]
    return [planes[list(mirror)].flip(2), photo.flip(2)] if mirror and rng.random() < 0.5 else [planes, photo]
