"""What voxloom leaves in a file's comments, so that it reads back what the format has no place for.

A note is `voxloom FORMAT KEY JSON` on one line. Other programs skip it, and a note that no longer fits is ignored.
"""

import contextlib
import json
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from voxloom.geometry.cloud import PointCloud
from voxloom.io.predictions import Provenance

_PREFIX = "voxloom 1 "
_LONGEST = 900
"""Open3D refuses a header with a line of over a kilobyte."""


def write_notes(cloud: PointCloud, renamed: Mapping[str, tuple[str, int]]) -> list[str]:
    """Notes on a cloud's units, on the names of its predicted classes, and on fields stored under other names."""
    notes: list[tuple[str, Any]] = [("field", [stored, *original]) for stored, original in renamed.items()]
    if cloud.metres_per_unit != 1 or (cloud.unit_lengths != 1).any():
        notes.append(("metres_per_unit", [cloud.metres_per_unit, *cloud.unit_lengths.tolist()]))
    if "prediction" in cloud.fields:
        notes += [("class", [index, *entry]) for index, entry in cloud.metadata.get("legend", {}).items()]
        notes += [("provenance", cloud.metadata["provenance"])] if "provenance" in cloud.metadata else []
    lines = (f"{_PREFIX}{key} {json.dumps(value)}" for key, value in notes)
    return [line for line in lines if len(line) <= _LONGEST]


def apply_notes(cloud: PointCloud, comments: Iterable[str]) -> PointCloud:
    """A cloud as it was before it was written with these comments."""
    fields, metadata, unit = dict(cloud.fields), dict[str, Any](cloud.metadata), cloud.metres_per_unit
    restored = {}
    for comment in (each.removeprefix(_PREFIX) for each in comments if each.startswith(_PREFIX)):
        key, _, text = comment.partition(" ")
        with contextlib.suppress(ValueError, TypeError, KeyError, OverflowError, RecursionError):
            value = json.loads(text)
            if key == "field":
                stored, name, width = value
                parts = [f"{stored}_{index}" for index in range(min(width, len(fields) + 1))] or [stored]
                restored[str(name)] = np.stack([fields[part] for part in parts], axis=1) if width else fields[stored]
                fields = {each: values for each, values in fields.items() if each not in parts}
            elif key == "metres_per_unit" and len(value) == 4 and all(0 < each < math.inf for each in value):
                unit, *axes = map(float, value)
                metadata |= {"unit_lengths": tuple(axes)} if set(axes) != {unit} else {}
            elif key == "provenance":
                model, points, (indices, ids), numbers = value
                sums = int(indices), int(ids)
                metadata["provenance"] = Provenance(str(model), int(points), sums, tuple(map(int, numbers)))
            elif key == "class":
                index, name, (red, green, blue) = value
                metadata.setdefault("legend", {})[int(index)] = str(name), (int(red), int(green), int(blue))
    return PointCloud(cloud.xyz, cloud.colors, fields | restored, unit, metadata)
