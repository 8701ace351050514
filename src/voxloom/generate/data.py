"""The people that both stages train on."""

import functools
import logging

import numpy as np
from torch import Tensor

from voxloom.datasets.people.dataset import Loaded, People, PeopleSettings, open_people
from voxloom.datasets.sources import warn_no_validation
from voxloom.engine.task import Samples
from voxloom.errors import InputError
from voxloom.report.sections import Table

_log = logging.getLogger(__name__)


def open_training_data(data: str, settings: PeopleSettings, resolution: int) -> People:
    """A dataset that has people to train on."""
    people = open_people(data, settings, resolution)
    if not people.train:
        raise InputError(f"{data} has no people to train on: all are in validation or test folders. Add a train one.")
    if not people.validation:
        warn_no_validation(data, "people")
    _log.info("%d people train and %d validate.", len(people.train), len(people.validation))
    return people


def training_samples(people: Loaded, mirror: tuple[int, ...] | None) -> Samples:
    """Planes and photographs, of which half are mirrored if `mirror` gives the classes' mirror images."""
    names = [person.name for person in people.people]
    return Samples(len(people), functools.partial(_load, people, mirror), name=names.__getitem__)


def _load(people: Loaded, mirror: tuple[int, ...] | None, index: int, rng: np.random.Generator) -> list[Tensor]:
    planes, photo = people[index]
    return [planes[list(mirror)].flip(2), photo.flip(2)] if mirror and rng.random() < 0.5 else [planes, photo]


def class_table(people: People) -> Table:
    """Which of the dataset's labels each class stands for."""
    members = [", ".join(people.names.get(value, str(value)) for value in values) for values in people.parts.values]
    rows = list(zip(range(len(members)), people.parts.names, members, strict=True))
    return Table(f"Classes of {people.name}", ("Index", "Class", "Stands for"), rows)
