"""One file in the page's frame, which is in metres with z up, and its nodes as the page is sent them."""

import json
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from voxloom.errors import InputError
from voxloom.geometry.poses import upright
from voxloom.io.crs import unit_name
from voxloom.viewer.index.records import class_keys, plain_value
from voxloom.viewer.index.stored import Index

Part = tuple[dict[str, Any], Mapping[str, np.ndarray]]
"""What is said about a node, and some of its attributes."""


@dataclass(frozen=True, eq=False)
class Layer:
    number: int
    name: str
    index: Index
    world_from_file: np.ndarray
    """(3, 3) a scale and a turn."""

    def world(self, xyz: np.ndarray) -> np.ndarray:
        return xyz @ self.world_from_file.T

    def box(self, low: Any, high: Any) -> tuple[np.ndarray, np.ndarray]:
        """The corners, in the page's frame, of a box that holds one of the file's frame."""
        ends = np.stack([self.world_from_file * low, self.world_from_file * high])
        return ends.min(axis=0).sum(axis=1), ends.max(axis=0).sum(axis=1)

    def describe(self) -> dict[str, Any]:
        facts = self.index.facts
        low, high = self.box(*facts.core)
        return {
            "name": self.name,
            "points": facts.points,
            "triangles": facts.triangles,
            "core": {"low": low.tolist(), "high": high.tolist()},
            "root": self._describe_node(0) if len(self.index.nodes) else None,
        }

    def _describe_node(self, number: int) -> dict[str, Any]:
        node = self.index.nodes[number]
        low, high = self.box(node["low"], node["high"])
        stretch = np.linalg.norm(self.world_from_file[:, 0]) / self.index.facts.units[0]
        return {
            "layer": self.number,
            "number": number,
            "low": low.tolist(),
            "high": high.tolist(),
            "points": int(node["count"]),
            "triangles": int(node["face_count"]),
            "spacing": float(node["spacing"] * stretch),
            "grain": float(node["grain"] * stretch),
        }

    def node(self, number: int) -> tuple[dict[str, Any], np.ndarray]:
        """What is said about a node and its children, and its records."""
        if not 0 <= number < len(self.index.nodes):
            raise InputError(f"{self.name} has no node {number}. Reload the page.")
        children = [self._describe_node(child) for child in self.index.children(number)]
        return self._describe_node(number) | {"children": children}, self.index.records(number)

    def offsets(self, records: np.ndarray, low: Sequence[float]) -> np.ndarray:
        """(N, 3) float32 positions from a corner near them, which keeps map coordinates sharp."""
        return (self.world(records["xyz"]) - low).astype("<f4")

    def colors(self, records: np.ndarray) -> np.ndarray:
        """(N, 4) uint8. The last is 0 where there is no colour."""
        found = np.zeros((len(records), 4), np.uint8)
        if top := self.index.facts.color_top:
            found[:, :3], found[:, 3] = records["rgb"].astype(np.uint32) * 255 // top, 255
        return found

    def describe_point(self, node: int, place: int) -> dict[str, Any]:
        """Every field of one point, as text."""
        records, facts = self.node(node)[1], self.index.facts
        if not 0 <= place < len(records):
            raise InputError(f"{self.name} has no such point. Reload the page.")
        record = records[place]
        digits = (9, 9, 6) if facts.geographic else (6, 6, 6)
        position = zip("xyz", record["xyz"].tolist(), digits, strict=True)
        rows = [(axis, np.format_float_positional(value, count, trim="-")) for axis, value, count in position]
        unit = "degree" if facts.geographic else unit_name(float(np.linalg.norm(self.world_from_file[:, 0])))
        rows += [("unit", unit)] if unit != "metre" else []
        rows += [("RGB", plain_value(record["rgb"]))] if facts.color_top else []
        for field in facts.fields:
            text = plain_value(record[field.column])
            name = field.names.get(class_keys(records[field.column][[place]])[0][0]) if field.names else None
            rows.append((field.name, f"{text} ({name})" if name else text))
        row = int(record["row"])
        return {"file": self.name, "row": row, "position": self.world(record["xyz"]).tolist(), "fields": rows}


def world_from_file(units: Sequence[float], up: str | Sequence[float]) -> np.ndarray:
    """(3, 3) for a file with (3,) metres in a unit, and a vertical direction or axis, such as "-y"."""
    if isinstance(up, str):
        if up.removeprefix("-") not in ("x", "y", "z"):
            raise InputError(f"'{up}' is not an axis. Use x, y, z, -x, -y or -z.")
        up = [float(up == axis) - float(up == f"-{axis}") for axis in "xyz"]
    return upright(np.array(up) / np.linalg.norm(up)) * np.asarray(units)


def packed(parts: Sequence[Part]) -> bytes:
    """The length of a JSON header, the header, and then the arrays that it lists, whose sizes are multiples of 4."""
    header = [about | {"sizes": [(name, each.nbytes) for name, each in arrays.items()]} for about, arrays in parts]
    text = json.dumps(header, allow_nan=False).encode()
    text += b" " * (-len(text) % 4)
    content = (each.tobytes() for _, arrays in parts for each in arrays.values())
    return b"".join([struct.pack("<I", len(text)), text, *content])
