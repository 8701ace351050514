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

AT_THE_ORIGIN = (0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0)
"""The viewpoint of a cloud that is in its sensor's frame."""

_PREFIX = "voxloom 1 "
_LONGEST = 900
"""Open3D refuses a header with a line of over a kilobyte."""


def write_notes(cloud: PointCloud, renamed: Mapping[str, tuple[str, int]], *, held: Iterable[str] = ()) -> list[str]:
    """Notes on a cloud's metadata, but for the keys that the format has `held` itself, and on renamed fields."""
    metadata: dict[str, Any] = {key: value for key, value in cloud.metadata.items() if key not in held}
    notes: list[tuple[str, Any]] = [("field", [stored, *original]) for stored, original in renamed.items()]
    if stated := metadata.get("stated_units"):
        notes.append(("metres_per_unit", [stated[0]] * 3 + [stated[1]]))
    elif cloud.metres_per_unit != 1 or (cloud.unit_lengths != 1).any():
        notes.append(("metres_per_unit", [cloud.metres_per_unit, *cloud.unit_lengths.tolist()]))
    if "prediction" in cloud.fields:
        notes += [("class", [index, *entry]) for index, entry in cloud.metadata.get("legend", {}).items()]
        notes += [("provenance", cloud.metadata["provenance"])] if "provenance" in cloud.metadata else []
    notes += [("geographic", True)] if metadata.get("geographic") else []
    notes += [("viewpoint", metadata["viewpoint"])] if metadata.get("viewpoint", AT_THE_ORIGIN) != AT_THE_ORIGIN else []
    notes += [("rows", metadata["pcd_rows"])] if is_organised(metadata, len(cloud)) else []
    notes += [("scan", each) for each in metadata.get("scans", ())]
    notes += [("comment", each) for each in metadata.get("comments", ())]
    lines = (f"{_PREFIX}{key} {json.dumps(value)}" for key, value in notes)
    return [line for line in lines if len(line) <= _LONGEST]


def fine_colors_note(names: Iterable[str]) -> str:
    """The note that three fields hold the colours in 16 bits."""
    return f"{_PREFIX}fine_colors {json.dumps(list(names))}"


def face_name_notes(names: Mapping[str, list[str]]) -> list[str]:
    """A note for each name that a property of faces counts, in their order. One that is too long is cut."""
    notes = []
    for key, listed in names.items():
        for name in listed:
            while len(note := f"{_PREFIX}face_name {json.dumps([key, name])}") > _LONGEST and name:
                name = name[: len(name) // 2]
            notes.append(note)
    return notes


def read_face_names(comments: Iterable[str]) -> dict[str, list[str]]:
    """The names in such notes, by property."""
    names: dict[str, list[str]] = {}
    for comment in comments:
        before, _, text = comment.partition(f"{_PREFIX}face_name ")
        if not before:
            with contextlib.suppress(ValueError, TypeError, RecursionError):
                key, name = json.loads(text)
                names.setdefault(str(key), []).append(" ".join(str(name).split()))
    return names


def is_organised(metadata: Mapping[str, Any], count: int) -> bool:
    """Whether so many rows are still the image that their PCD file made of them."""
    points, height = metadata.get("pcd_rows", (0, 1))
    return points == count and height > 1 and points % height == 0


def own_comments(cloud: PointCloud) -> list[str]:
    """The comments of a cloud's source, each fit for one line of a header."""
    return [" ".join(each.splitlines()) for each in cloud.metadata.get("comments", ())]


def as_viewpoint(values: Iterable[Any]) -> tuple[float, ...]:
    """Seven finite numbers, or else a `ValueError`."""
    pose = tuple(map(float, values))
    if len(pose) != 7 or not np.isfinite(pose).all() or not any(pose[3:]):
        raise ValueError("a viewpoint is a position and a quaternion")
    return pose


def apply_notes(cloud: PointCloud, comments: Iterable[str]) -> PointCloud:
    """A cloud as it was before it was written with these comments. Those that are not notes become its own."""
    fields, metadata, unit = dict(cloud.fields), dict[str, Any](cloud.metadata), cloud.metres_per_unit
    restored = {}
    for comment in filter(None, comments):
        if not comment.startswith(_PREFIX):
            metadata.setdefault("comments", []).append(comment)
            continue
        key, _, text = comment.removeprefix(_PREFIX).partition(" ")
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
            elif key == "fine_colors":
                colors = np.stack([fields[name] for name in value], axis=1).reshape(len(cloud), 3) / np.float32(65535)
                fields = {name: values for name, values in fields.items() if name not in value}
                # An editor that knows nothing of them may have repainted the plain colours.
                if cloud.colors is not None and np.abs(colors - cloud.colors).max(initial=0) < 1 / 255:
                    cloud, metadata["color_top"] = PointCloud(cloud.xyz, colors), 65535
            else:
                _apply(key, value, metadata)
    return PointCloud(cloud.xyz, cloud.colors, fields | restored, unit, metadata)


def _apply(key: str, value: Any, metadata: dict[str, Any]) -> None:
    if key == "provenance":
        model, points, (indices, ids), numbers = value
        sums = int(indices), int(ids)
        metadata["provenance"] = Provenance(str(model), int(points), sums, tuple(map(int, numbers)))
    elif key == "class":
        index, name, (red, green, blue) = value
        metadata.setdefault("legend", {})[int(index)] = str(name), (int(red), int(green), int(blue))
    elif key == "geographic":
        metadata["geographic"] = bool(value)
    elif key == "viewpoint":
        metadata["viewpoint"] = as_viewpoint(value)
    elif key == "rows":
        points, height = value
        metadata["pcd_rows"] = int(points), int(height)
    elif key == "scan":
        scan = {"viewpoint": as_viewpoint(value["viewpoint"]), "about": dict(value["about"])}
        metadata.setdefault("scans", []).append(scan)
    elif key == "comment":
        metadata.setdefault("comments", []).append(str(value))
