"""The ways to colour some files, and each point's value under them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from voxloom.io.columns import plain_name
from voxloom.io.fields import ASPRS
from voxloom.io.files import natural_key
from voxloom.viewer.colors import class_colors
from voxloom.viewer.index.records import MOST_CLASSES, Field, class_keys
from voxloom.viewer.layer import Layer

_NO_CLASS = {ASPRS[0][0], ASPRS[1][0]}


@dataclass
class Coloring:
    """One field, under whatever spelling each file gives it."""

    attribute: str
    title: str
    fields: dict[int, Field] = field(default_factory=dict)
    """By the layer's number."""
    classes: dict[str, int] = field(default_factory=dict)
    """The points of each class, by its name. It is empty for a field that holds quantities."""
    offset: float = 0.0
    """Subtracted from quantities, since float32 cannot hold such as GPS times."""

    def describe(self) -> dict[str, Any]:
        about: dict[str, Any] = {"attribute": self.attribute, "title": self.title}
        if self.classes:
            classes = zip(self.classes.items(), class_colors(self.classes), strict=True)
            listed = [{"name": name, "points": points, "color": color} for (name, points), color in classes]
            title = self.title[:1].upper() + self.title[1:]
            return about | {"title": title, "kind": "classes", "main": True, "classes": listed}
        ranges = np.array([each.usual for each in self.fields.values() if each.usual])
        span = [float(ranges.min()), float(ranges.max())]
        about |= {"kind": "ramp", "main": False, "range": span, "offset": self.offset}
        if self.attribute == "field:intensity":
            about |= {"title": "Intensity", "main": True, "ramp": "grey"}
        return about

    def is_named(self, name: str) -> bool:
        return any(plain_name(own.name) == plain_name(name) for own in self.fields.values())

    def values(self, layer: Layer, records: np.ndarray) -> np.ndarray:
        """(N,) float32 indices of classes, with -1 for none; or quantities, with NaN for none."""
        own = self.fields.get(layer.number)
        if self.classes:
            if own is None or own.counts is None:
                return np.full(len(records), -1, "<f4")
            keys, inverse = class_keys(records[own.column])
            places = {name: place for place, name in enumerate(self.classes)}
            return np.array([places.get(own.names.get(key, key), -1) for key in keys], "<f4")[inverse]
        if own is None or own.usual is None:
            return np.full(len(records), np.nan, "<f4")
        return (records[own.column].astype(np.float64) - self.offset).clip(-1e38, 1e38).astype("<f4")


def colorings_of(layers: Sequence[Layer], wanted: str | None = None) -> dict[str, Coloring]:
    """By attribute, for each field that holds classes, varies or is `wanted`."""
    found: dict[str, Coloring] = {}
    for layer in layers:
        for own in layer.index.facts.fields:
            attribute = "field:intensity" if own.is_intensity else f"field:{plain_name(own.name)}"
            if attribute in found and layer.number in found[attribute].fields:  # Two spellings in one file.
                attribute = f"exactly:{own.name}"
            found.setdefault(attribute, Coloring(attribute, own.name)).fields[layer.number] = own
    kept = {}
    for attribute, coloring in found.items():
        coloring.classes = _classes(list(coloring.fields.values()))
        ends = [end for own in coloring.fields.values() for end in (own.low, own.high) if end is not None]
        usual = [end for own in coloring.fields.values() for end in own.usual or ()]
        coloring.offset = min(usual, default=0.0)
        is_wanted = wanted is not None and coloring.is_named(wanted)
        informative = coloring.classes.keys() - _NO_CLASS if coloring.classes else len(set(ends)) > 1
        if informative or (is_wanted and ends):
            kept[attribute] = coloring
    return kept


def _classes(fields: list[Field]) -> dict[str, int]:
    """Those of several files, merged by name, in the order of their numbers."""
    entries = [(key, own.names.get(key, key), count) for own in fields for key, count in (own.counts or {}).items()]
    counts: Counter[str] = Counter()
    for key, name, count in sorted(entries, key=lambda entry: natural_key(entry[0])):
        if key:
            counts[name] += count
    return dict(counts) if len(counts) <= MOST_CLASSES else {}
