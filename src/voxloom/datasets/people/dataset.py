"""Photographs of people with part-label maps, as both stages of the generator read them."""

import functools
import hashlib
import logging
import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from voxloom.config import require
from voxloom.datasets.people.files import Pair, find_pairs, read_class_names, read_part_map
from voxloom.datasets.people.parts import Parts, choose_parts, count_cells, mirror_classes
from voxloom.datasets.simulated import mannequins
from voxloom.datasets.sources import held_out_count, simulated_count
from voxloom.datasets.store import Store
from voxloom.errors import InputError
from voxloom.geometry.arrays import spread
from voxloom.io.images import read_image
from voxloom.progress import track

_log = logging.getLogger(__name__)

SIMULATED = "simulated mannequins"
_ASPECT_TOLERANCE = 0.05
_CACHE_BYTES = 2**29
_MOST_VALUES = 200
_snapshot = functools.lru_cache(maxsize=1)(mannequins.snapshot)


@dataclass(frozen=True, kw_only=True)
class PeopleSettings:
    """What a folder of people cannot say for itself."""

    merge: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """New classes, each with its members' names or values. Members of `background` are removed from the figure."""
    rare: float = 0.002
    """A class with a smaller share of the figures' pixels joins the one that is worn most nearly where it is."""
    max_classes: int | None = None
    """Background included. By default up to 14 are kept, and a set with more is merged down to 10."""
    palette: tuple[str, ...] = ()
    """For colour-coded maps: the colour of each value, as RRGGBB."""
    mask_background: bool = True
    """Whiten the photographs outside the figure."""
    pad: bool = False
    """Accept pairs of other proportions than the rest, and pad them with background."""
    holdout: float = 0.1
    """The share that validates, where no folder says which."""

    def __post_init__(self) -> None:
        require(0 <= self.holdout < 1 and 0 <= self.rare < 1, "holdout and rare are shares from 0 to below 1.")
        require(self.max_classes is None or self.max_classes >= 2, "max_classes must be at least 2.")
        require(all(re.fullmatch("#?[0-9a-fA-F]{6}", c) for c in self.palette), "palette lists colours as RRGGBB.")


@dataclass(frozen=True)
class Person:
    """A pair that has not been read yet."""

    name: str
    values: Callable[[], np.ndarray]
    """Reads the (H, W) label values."""
    photo: Callable[[], np.ndarray] | None
    """Reads the (H, W, 3) uint8 photograph."""
    fingerprint: str
    """Identifies the map, so that a model is never scored on what it trained on, however its files were saved."""


@dataclass(frozen=True)
class People:
    name: str
    parts: Parts
    train: Sequence[Person]
    validation: Sequence[Person]
    aspect: float
    """Width over height."""
    turn: float
    """How far, in radians either way, these people are taken to turn from facing the camera."""
    mirror: tuple[int, ...] | None
    """The class that each becomes in a mirror, or None if the maps cannot be mirrored."""
    names: dict[int, str]
    """The name of each label value that has one."""
    official_split: bool

    def without(self, trained_on: Iterable[str]) -> "People":
        """With nobody to validate on whom a model with these fingerprints has seen."""
        seen = set(trained_on)
        return replace(self, validation=[person for person in self.validation if person.fingerprint not in seen])

    def frame(self, resolution: int) -> tuple[int, int]:
        """The height and width of these pictures, with the longer side at `resolution` pixels."""
        shorter = max(1, round(resolution * min(self.aspect, 1 / self.aspect)))
        return (resolution, shorter) if self.aspect <= 1 else (shorter, resolution)


def open_people(data: str, settings: PeopleSettings, resolution: int, parts: Parts | None = None) -> People:
    """The dataset at a path; or, for `simulated` and `simulated:N`, N mannequins drawn to suit `resolution`.

    Every file is read and checked. Given a model's `parts`, no classes are chosen.
    """
    root = Path(data)
    if count := simulated_count(data, 1024):
        return _simulated(count, settings, 2 * resolution, parts)
    if not root.is_dir():
        raise InputError(f"{root} is not a folder. Give --data the folder that holds images/ and labels/.")
    folder = find_pairs(root)
    people, cells, aspect = _survey([*folder.train, *folder.validation], settings)
    names = read_class_names(root, max(cells))
    train, validation = ([people[p] for p in pairs if p in people] for pairs in (folder.train, folder.validation))
    if not folder.validation:
        train, validation = _hold_out(train, settings.holdout)
    parts = parts or choose_parts(cells, names, settings.merge, rare=settings.rare, most=settings.max_classes)
    turn = math.pi if folder.layout == "deepfashion" else math.radians(36)
    mirror = mirror_classes(parts, cells)
    return People(root.resolve().name, parts, train, validation, aspect, turn, mirror, names, bool(folder.validation))


def read_person(pair: Pair, palette: Sequence[str] = ()) -> Person:
    """One pair, once its files are known to be readable and of one shape. Each is resized by itself."""
    return _checked(pair, read_values(pair.labels, palette), palette)


def _checked(pair: Pair, values: np.ndarray, palette: Sequence[str]) -> Person:
    if pair.photo is not None and not same_proportions(size := read_image(pair.photo).shape[:2], values.shape):
        raise InputError(
            f"{pair.photo} is {size[1]}x{size[0]}, and its label map {pair.labels} is "
            f"{values.shape[1]}x{values.shape[0]}. Crop both alike, to one shape."
        )
    digest = hashlib.sha256(values.astype("<u2").tobytes())
    photo = None if pair.photo is None else functools.partial(read_image, pair.photo)
    return Person(
        str(pair.labels), functools.partial(read_values, pair.labels, palette), photo, digest.hexdigest()[:12]
    )


def read_values(path: Path, palette: Sequence[str]) -> np.ndarray:
    """A map's values. 255 marks unlabelled pixels, except in a plain mask, where it is the whole figure."""
    values = read_part_map(path, palette)
    return np.where(values == 255, 0, values) if ((values > 0) & (values != 255)).any() else values


def _survey(pairs: list[Pair], settings: PeopleSettings) -> tuple[dict[Pair, Person], dict[int, np.ndarray], float]:
    people, shapes = {}, {}
    cells: dict[int, np.ndarray] = {}
    for pair in track(pairs, "Checking the files"):
        values = read_values(pair.labels, settings.palette)
        person = _checked(pair, values, settings.palette)
        if values.any():
            people[pair], shapes[pair.labels] = person, values.shape
        for value, counts in count_cells(values).items():
            cells[value] = cells.get(value, 0) + counts
        if len(cells) > _MOST_VALUES:
            raise InputError(
                f"{pair.labels} brings the count of label values to {len(cells)}, too many to be parts. "
                "Check that these are label maps, and that they were resized by nearest neighbour only."
            )
    if not people:
        raise InputError(f"Every map in {pairs[0].labels.parent} is all background. Label the parts with 1, 2, 3...")
    if empty := [str(pair.labels) for pair in pairs if pair not in people]:
        _log.warning("Left out %d of the maps for being all background: %s.", len(empty), ", ".join(empty[:5]))
    return people, cells, _common_aspect(shapes, settings.pad)


def _common_aspect(shapes: dict[Path, tuple[int, ...]], pad: bool) -> float:
    usual, (rows, columns) = sorted(shapes.items(), key=lambda item: item[1][1] / item[1][0])[len(shapes) // 2]
    for path, (height, width) in shapes.items():
        if not pad and not same_proportions((height, width), (rows, columns)):
            raise InputError(
                f"{path} is {width}x{height}, and most are shaped like {usual}, which is {columns}x{rows}. "
                "Crop it and its photograph alike, or add --dataset.pad to pad such pairs with background."
            )
    return columns / rows


def same_proportions(first: Sequence[int], second: Sequence[int]) -> bool:
    """Whether one height and width can be resized to another without visible stretching."""
    return abs(math.log(first[0] * second[1] / (first[1] * second[0]))) <= _ASPECT_TOLERANCE


def _hold_out(people: list[Person], share: float) -> tuple[list[Person], list[Person]]:
    """Chosen by content, so that both stages hold out the same people and copies stay together."""
    distinct = sorted({person.fingerprint for person in people})
    held = set(distinct[: held_out_count(len(distinct), share)])
    return [p for p in people if p.fingerprint not in held], [p for p in people if p.fingerprint in held]


def _simulated(count: int, settings: PeopleSettings, height: int, parts: Parts | None) -> People:
    def person(seed: int) -> Person:
        values, photo = (functools.partial(_of_mannequin, part, seed, height) for part in ("labels", "photo"))
        return Person(f"mannequin {seed}", values, photo, f"mannequin {seed}")

    train = [person(seed) for seed in range(count)]
    validation = [person(mannequins.UNSEEN_SEED + seed) for seed in range(min(256, max(2, count // 4)))]
    names, counted = dict(enumerate(mannequins.CLASSES)), [count_cells(person(seed).values()) for seed in range(24)]
    cells = {value: np.sum([each[value] for each in counted if value in each], axis=0) for value in list(names)[1:]}
    parts = parts or choose_parts(cells, names, settings.merge, rare=settings.rare, most=settings.max_classes)
    mirror = tuple(range(len(parts)))
    return People(SIMULATED, parts, train, validation, mannequins.ASPECT, math.pi, mirror, names, True)


def _of_mannequin(part: str, seed: int, height: int) -> np.ndarray:
    return getattr(_snapshot(seed, height), part)


def fit_to_frame(planes: Tensor, frame: tuple[int, int], fill: Tensor | float) -> Tensor:
    """(C, H, W) planes resized to a frame, after padding with `fill` if their proportions differ."""
    height, width = planes.shape[1:]
    if not same_proportions((height, width), frame):
        scale = max(height / frame[0], width / frame[1])
        rows, columns = max(0, round(frame[0] * scale) - height), max(0, round(frame[1] * scale) - width)
        margins = (columns // 2, columns - columns // 2, rows // 2, rows - rows // 2)
        planes = functional.pad(planes - fill, margins) + fill
    if planes.shape[1:] == frame:
        return planes
    if planes.shape[1] > frame[0]:
        return functional.adaptive_avg_pool2d(planes, frame)
    return functional.interpolate(planes[None], frame, mode="bilinear")[0]


def read_planes(person: Person, parts: Parts, frame: tuple[int, int]) -> Tensor:
    """(K, H, W) shares of each pixel by class. They sum to 1, and are soft along borders."""
    labels = torch.from_numpy(parts.index(person.values(), person.name))
    indices = torch.arange(len(parts))[:, None, None]
    return fit_to_frame((labels == indices).float(), frame, (indices == 0).float())


def photo_planes(pixels: np.ndarray, frame: tuple[int, int]) -> Tensor:
    """(3, H, W) colours in 0..1, from (h, w, 3) uint8."""
    return fit_to_frame(torch.from_numpy(pixels.astype(np.float32) / 255).permute(2, 0, 1), frame, 1.0)


def whiten(photos: Tensor, planes: Tensor) -> Tensor:
    """(..., 3, H, W) photographs with white where their (..., K, H, W) planes have background."""
    return torch.lerp(photos, torch.ones_like(photos), planes[..., :1, :, :])


class Loaded:
    """People at a model's size. As many as fit in half a gigabyte stay in memory."""

    def __init__(self, people: Sequence[Person], parts: Parts, frame: tuple[int, int], *, photos: bool) -> None:
        self.people, self.parts, self.frame, self.photos = people, parts, frame, photos
        self._store = Store(_CACHE_BYTES)

    def __len__(self) -> int:
        return len(self.people)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        """(K, H, W) planes, and a (3, H, W) photograph in 0..1, which has no channels unless `photos`."""
        stored = self._store.get(index, self._bytes_of, self.people[index])
        planes, colors = stored[: len(self.parts)].float(), stored[len(self.parts) :] / 255
        return planes / planes.sum(dim=0), colors

    def _bytes_of(self, person: Person) -> Tensor:
        photo = [photo_planes(person.photo(), self.frame)] if self.photos and person.photo else []
        return torch.cat([read_planes(person, self.parts, self.frame), *photo]).mul(255).round().byte()

    def spread(self, most: int) -> list[int]:
        """At most so many indices, from all over the set."""
        return spread(len(self), most)

    def stack(self, indices: Sequence[int]) -> tuple[Tensor, Tensor]:
        """A batch of planes and one of photographs."""
        planes, photos = zip(*(self[index] for index in indices), strict=True)
        return torch.stack(planes), torch.stack(photos)
