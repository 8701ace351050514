"""A file's points as fixed-size records, and what is learned about their fields on the way."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from voxloom.geometry.cloud import PointCloud
from voxloom.io.columns import quantise
from voxloom.io.fields import ASPRS, could_be_labels, field_named, find_field, find_label_field, is_asprs

MOST_CLASSES = 1000


@dataclass
class Field:
    name: str
    column: str
    """Its name in the records."""
    is_intensity: bool
    low: float | None = None
    high: float | None = None
    """The least and the greatest finite value, if it is one number for each point."""
    usual: list[float] | None = None
    """The range that holds nearly all values."""
    counts: dict[str, int] | None = None
    """If it holds classes, the points of each, by `class_keys`."""
    names: dict[str, str] = field(default_factory=dict)
    """The classes' names, where they are known."""

    def observe(self, values: np.ndarray) -> None:
        """Take more of its values into account."""
        if self.counts is not None:
            keys, inverse = class_keys(values)
            counts = Counter(self.counts) + Counter(dict(zip(keys, np.bincount(inverse).tolist(), strict=True)))
            self.counts = dict(counts) if len(counts) <= MOST_CLASSES else None
        if values.ndim != 1 or values.dtype.kind not in "biuf":
            return
        finite = values[np.isfinite(values)] if values.dtype.kind == "f" else values
        if len(finite):
            low, high = float(finite.min()), float(finite.max())
            self.low = low if self.low is None else min(self.low, low)
            self.high = high if self.high is None else max(self.high, high)


def fields_of(cloud: PointCloud) -> list[Field]:
    """With the fields that hold classes first: the predicted ones, and then the file's own."""
    named = [field_named(cloud, "prediction"), find_label_field(cloud), field_named(cloud, "classification")]
    named += [name for name, values in cloud.fields.items() if values.dtype.kind in "US"]
    labels = [name for name in named if name and could_be_labels(cloud.fields[name])]
    fields = []
    for index, name in enumerate(dict.fromkeys([*labels, *cloud.fields])):
        known = cloud.metadata.get("legend", {}) if name == "prediction" else ASPRS if is_asprs(cloud, name) else {}
        names = {str(number): entry[0] for number, entry in known.items()}
        is_intensity = cloud.fields[name] is find_field(cloud, "intensity")
        fields.append(Field(name, f"field{index}", is_intensity, counts={} if name in labels else None, names=names))
    return fields


def class_keys(values: np.ndarray) -> tuple[list[str], np.ndarray]:
    """The distinct classes among some values, as text that is empty for none; and (N,) which of them each value is."""
    if values.dtype.kind in "US":
        found, inverse = np.unique(values, return_inverse=True)
        return [plain_value(each) for each in found], inverse
    numbers = np.nan_to_num(values, nan=-1) if values.dtype.kind == "f" else values
    numbers = np.maximum(numbers.astype(np.int64), -1)
    found = np.unique(numbers)
    return [str(each) if each >= 0 else "" for each in found.tolist()], np.searchsorted(found, numbers)


def plain_value(value: np.ndarray | np.generic) -> str:
    """One point's value of a field, with every digit that it has."""
    if value.ndim:
        return ", ".join(map(plain_value, np.ravel(value)))
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def records_of(cloud: PointCloud, fields: list[Field], first_row: int) -> np.ndarray:
    """A record for each row: `xyz`, its `row` in the file, `rgb` in the file's own range, and the fields."""
    columns = {"xyz": cloud.xyz, "row": np.arange(first_row, first_row + len(cloud), dtype=np.uint32)}
    if cloud.colors is not None:
        columns["rgb"] = quantise(cloud.colors, color_top(cloud)).astype(np.uint16)
    for each in fields:
        values = cloud.fields[each.name]
        columns[each.column] = values.astype(str) if values.dtype.hasobject else values
    records = np.empty(len(cloud), [(name, values.dtype, values.shape[1:]) for name, values in columns.items()])
    for name, values in columns.items():
        records[name] = values
    return records


def color_top(cloud: PointCloud) -> int:
    return cloud.metadata.get("color_top", 255)
