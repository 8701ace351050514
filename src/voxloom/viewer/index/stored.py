"""The files of an index, and reading them."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from voxloom.errors import InputError
from voxloom.viewer.index.records import Field

FACTS, NODES, RECORD_TYPE, POINTS, FACES, PLACES = "facts.json", "nodes.npy", "type.npy", "points", "faces", "places"


@dataclass
class Facts:
    rows: int
    points: int
    """The valid ones."""
    triangles: int
    units: list[float]
    """Metres in a unit of each axis."""
    up: list[float]
    crs: str
    geographic: bool
    color_top: int
    """The value of full brightness, or 0 without colours."""
    core: list[list[float]]
    """The lowest and highest corners of a box that leaves out stray points."""
    fields: list[Field]


class Index:
    """One file's points or triangles, by node. It holds no open file, so that there can be thousands."""

    def __init__(self, folder: Path) -> None:
        facts = json.loads((folder / FACTS).read_text("utf-8"))
        self.facts = Facts(**facts | {"fields": [Field(**each) for each in facts["fields"]]})
        self.nodes: np.ndarray = np.load(folder / NODES)
        self.dtype: np.dtype = np.load(folder / RECORD_TYPE).dtype
        self.folder = folder

    def is_whole(self) -> bool:
        sizes = {
            POINTS: self.nodes["count"].sum() * self.dtype.itemsize,
            FACES: self.nodes["face_count"].sum() * 12,
            PLACES: self.facts.rows * 4,
        }
        return all((self.folder / name).stat().st_size == size for name, size in sizes.items())

    def children(self, node: int) -> list[int]:
        return np.flatnonzero(self.nodes["parent"] == node).tolist()

    def walk(self, wanted: Callable[[np.void], bool]) -> Iterator[int]:
        """The nodes that are wanted, and whose ancestors all are."""
        waiting = self.children(-1)
        while waiting:
            node = waiting.pop()
            if wanted(self.nodes[node]):
                yield node
                waiting += self.children(node)

    def records(self, node: int) -> np.ndarray:
        start, count = self.nodes[node][["start", "count"]].item()
        return np.fromfile(self._file(POINTS), self.dtype, count, offset=start * self.dtype.itemsize)

    def faces(self, node: int) -> np.ndarray:
        """(F, 3) uint32 indices of the node's records."""
        start, count = self.nodes[node][["face_start", "face_count"]].item()
        return np.fromfile(self._file(FACES), "<u4", 3 * count, offset=12 * start).reshape(-1, 3)

    def records_at(self, rows: np.ndarray) -> np.ndarray:
        """Those of some rows of the file, without the rows that are not shown."""
        if not len(self.nodes):
            return np.empty(0, self.dtype)
        places = np.asarray(np.memmap(self._file(PLACES), "<u4", "r")).take(rows)
        return np.asarray(np.memmap(self._file(POINTS), self.dtype, "r")).take(places[places > 0] - 1)

    def _file(self, name: str) -> Path:
        if not (self.folder / name).exists():
            raise InputError("The index of this file has been removed from the cache. Start the command again.")
        return self.folder / name
