"""The classes of a set of part-label maps: which values are merged, and which are each other's mirror image."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage, special

from voxloom.datasets.labelled import Classes
from voxloom.errors import InputError
from voxloom.io.palette import distinct_colors

_log = logging.getLogger(__name__)

GRID = (16, 4)
"""Rows and columns of the cells, over a figure's bounding box, in which each value's pixels are counted."""
_PUBLISHED_CLASSES = 14
_CLASSES_OF_LARGER_SETS = 10
_MOST_UNKNOWN = 0.05
_USUAL_COLORS = {"skin": (240, 190, 155), "face": (240, 190, 155), "hair": (90, 60, 40), "shoes": (55, 55, 65)}


@dataclass(frozen=True)
class Parts:
    """Classes, of which the first is the background."""

    names: tuple[str, ...]
    values: tuple[tuple[int, ...], ...]
    """For each class, the values in the dataset's files that it stands for, the commonest first."""

    def __len__(self) -> int:
        return len(self.names)

    def __str__(self) -> str:
        pairs = zip(self.names, self.values, strict=True)
        return ", ".join(f"{name} ({'+'.join(map(str, values))})" for name, values in pairs)

    @property
    def palette(self) -> np.ndarray:
        """(K, 3) uint8 colours, with a white background."""
        colors = [_USUAL_COLORS.get(name, c) for name, c in zip(self.names, distinct_colors(len(self)), strict=True)]
        return np.array([(255, 255, 255), *colors[1:]], np.uint8)

    def as_classes(self) -> Classes:
        """What a model shows its users. In the maps that it writes, a class's number is its index."""
        return Classes(self.names, tuple(range(len(self))), tuple(map(tuple, self.palette.tolist())))

    def index(self, values: np.ndarray, source: str) -> np.ndarray:
        """(H, W) class indices of a map's values. A few pixels of unknown values take their neighbours' class."""
        table = np.full(max(values.max(), *map(max, self.values)) + 1, -1)
        for index, members in enumerate(self.values):
            table[list(members)] = index
        labels = table[values]
        unknown = labels < 0
        if unknown.sum() > _MOST_UNKNOWN * np.count_nonzero(labels):
            raise InputError(
                f"{source} has the label values {np.unique(values[unknown]).tolist()}, and the model knows {self}. "
                "Use maps with the classes that it was trained on."
            )
        if unknown.any():
            labels = labels[tuple(ndimage.distance_transform_edt(unknown, return_indices=True)[1])]
        return labels


def count_cells(values: np.ndarray) -> dict[int, np.ndarray]:
    """For each non-zero value of an (H, W) map, the share of the figure that it covers in each cell of `GRID`."""
    rows, columns = np.nonzero(values)
    if not len(rows):
        return {}
    row, column = ((at - at.min()) * n // (np.ptp(at) + 1) for at, n in zip((rows, columns), GRID, strict=True))
    found, which = np.unique(values[rows, columns], return_inverse=True)
    counts = np.bincount((which * GRID[0] + row) * GRID[1] + column, minlength=len(found) * GRID[0] * GRID[1])
    return dict(zip(found.tolist(), counts.reshape(-1, *GRID) / len(rows), strict=True))


def choose_parts(
    cells: Mapping[int, np.ndarray],
    names: Mapping[int, str],
    merge: Mapping[str, Sequence[str]],
    *,
    rare: float,
    most: int | None,
) -> Parts:
    """Classes for the values that `cells` counts.

    Args:
        cells: The sums of `count_cells` over a dataset.
        names: The name of each value that has one.
        merge: Classes that the user asks for, by their members' names or values. Only `most` merges these further.
        rare: Other classes with a smaller share of the figures join the class that is worn most nearly where they are.
        most: The most classes, background included.
    """
    asked = _asked_groups(merge, names, cells)
    background = [0, *asked.pop("background", [])]
    taken = {*background, *(value for members in asked.values() for value in members)}
    groups = [*asked.values(), *([value] for value in sorted(cells) if value not in taken)]
    if not groups:
        raise InputError("dataset.merge leaves nothing but background. Keep at least one class out of it.")
    if most is None:
        most = len(groups) + 1 if merge or len(groups) < _PUBLISHED_CLASSES else _CLASSES_OF_LARGER_SETS
    groups = _merge_alike(groups, cells, taken, rare, most - 1)
    titles = {value: name for name, members in asked.items() for value in members}
    ordered = sorted((sorted(group, key=lambda v: -np.sum(cells.get(v, 0))) for group in groups), key=lambda g: g[0])
    called = [titles.get(group[0]) or names.get(group[0], str(group[0])) for group in ordered]
    for name, group in zip(called, ordered, strict=True):
        if len(group) > 1:
            _log.info("The class %s stands for %s.", name, ", ".join(names.get(v, str(v)) for v in group))
    distinct = [f"{name} {g[0]}" if called.count(name) > 1 else name for name, g in zip(called, ordered, strict=True)]
    return Parts(("background", *distinct), tuple(map(tuple, [background, *ordered])))


def _asked_groups(
    merge: Mapping[str, Sequence[str]], names: Mapping[int, str], cells: Mapping[int, np.ndarray]
) -> dict[str, list[int]]:
    known = {str(value): value for value in (*cells, *names)} | {name: value for value, name in names.items()}
    groups: dict[str, list[int]] = {}
    for title, members in merge.items():
        for member in members:
            if member not in known:
                raise InputError(f"dataset.merge names '{member}', and the classes are {', '.join(known)}.")
            if any(known[member] in group for group in groups.values()):
                raise InputError(f"dataset.merge names '{member}' twice. Put each class in one group.")
            if known[member]:
                groups.setdefault(title, []).append(known[member])
    return groups


def _total(cells: Mapping[int, np.ndarray], values: Sequence[int]) -> np.ndarray:
    return sum((cells[value] for value in values if value in cells), np.zeros(GRID))


def _merge_alike(
    groups: list[list[int]], cells: Mapping[int, np.ndarray], asked: set[int], rare: float, most: int
) -> list[list[int]]:
    """Greedily join the pair whose union loses the least information about where on the figure a pixel is."""
    mass = np.array([_total(cells, group).ravel() for group in groups])
    mass /= max(mass.sum(), 1e-12)

    def entropy(counts: np.ndarray) -> np.ndarray:
        return special.entr(counts).sum(-1) - special.entr(counts.sum(-1))

    while len(groups) > 1:
        small = (mass.sum(1) < rare) & np.array([asked.isdisjoint(group) for group in groups])
        if len(groups) <= most and not small.any():
            break
        cost = entropy(mass[:, None] + mass) - entropy(mass)[:, None] - entropy(mass)
        np.fill_diagonal(cost, np.inf)
        if len(groups) <= most:
            cost[~small] = np.inf
        leaving, staying = np.unravel_index(cost.argmin(), cost.shape)
        mass[staying] += mass[leaving]
        groups[staying] = groups[staying] + groups[leaving]
        mass = np.delete(mass, leaving, axis=0)
        del groups[leaving]
    return groups


def mirror_classes(parts: Parts, cells: Mapping[int, np.ndarray]) -> tuple[int, ...] | None:
    """The class that each becomes in a mirror; None if one keeps to a side of the figure and has no named twin."""
    names = [name.lower() for name in parts.names]
    twins = [re.sub("left|right", lambda side: "right" if side[0] == "left" else "left", name) for name in names]
    mirror = tuple(names.index(twin) if twin in names and twin != names[i] else i for i, twin in enumerate(twins))
    for index, values in enumerate(parts.values[1:], 1):
        halves = _total(cells, values).reshape(GRID[0], 2, -1).sum((0, 2))
        if mirror[index] == index and halves.max() > 0.8 * halves.sum():
            return None
    return mirror
