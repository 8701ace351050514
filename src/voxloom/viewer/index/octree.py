"""Sorting any number of points into an octree in which each node holds an even sample, and its children the rest."""

import math
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

NODE = np.dtype(
    [
        ("parent", "<i4"),
        ("start", "<i8"),
        ("count", "<i8"),
        ("face_start", "<i8"),
        ("face_count", "<i8"),
        ("low", "<f8", 3),
        ("high", "<f8", 3),
        ("spacing", "<f8"),
        ("grain", "<f8"),
    ]
)
"""A node's runs of records and triangles, and the box of all below it in the file's units. In metres, `spacing` is the
distance between points down to this node, and `grain` that between all the points there."""

LEAF_POINTS = 20_000
_GRIDS = (16, 32, 64)
"""Cells across a node's sample, by depth. Roots are coarse, so that thousands of files can be shown at once."""
_CHUNK_BYTES = 8_000_000
_PILE_BYTES = 32_000_000


class Pile:
    """Records that have a field `xyz`, and their bounds. They move from memory to a file once they are many."""

    def __init__(self, dtype: np.dtype, folder: Path) -> None:
        self.dtype, self.folder, self.count = dtype, folder, 0
        self.low, self.high = np.full(3, np.inf), np.full(3, -np.inf)
        self._file = tempfile.SpooledTemporaryFile(_PILE_BYTES, dir=str(folder))  # noqa: SIM115

    def add(self, records: np.ndarray) -> None:
        if not len(records):
            return
        axes = records["xyz"].T.copy()
        self.low, self.high = np.minimum(self.low, axes.min(axis=1)), np.maximum(self.high, axes.max(axis=1))
        self._file.write(records.view(np.uint8).data)
        self.count += len(records)

    def drain(self) -> Iterator[np.ndarray]:
        """The records in chunks. They can be read only once."""
        size = max(_CHUNK_BYTES // self.dtype.itemsize, 1) * self.dtype.itemsize
        with self._file as file:
            file.seek(0)
            while content := file.read(size):
                yield np.frombuffer(content, self.dtype)


def write_octree(root: Pile, units: np.ndarray, out: BinaryIO) -> np.ndarray:
    """Write the records node by node, and return the `NODE`s, parents first. `units` is (3,) metres in a unit."""
    nodes: list[tuple] = []
    waiting = [(root, -1, 0, 0.0)] if root.count else []
    written = 0
    while waiting:
        pile, parent, depth, grain = waiting.pop()
        children: list[tuple[Pile, float]] = []
        if depth > 0 and pile.count <= LEAF_POINTS:
            own, spacing = list(pile.drain()), grain
        else:
            spacing = float(((pile.high - pile.low) * units).max()) / _grid(depth)
            own, children = _sample(pile, units, _grid(depth), spacing)
        count = sum(map(len, own))
        out.writelines(each.view(np.uint8).data for each in own)
        waiting += [(child, len(nodes), depth + 1, child_grain) for child, child_grain in children]
        nodes.append((parent, written, count, 0, 0, pile.low, pile.high, spacing, spacing))
        written += count
    return _with_grains(np.array(nodes, NODE))


def octants(xyz: np.ndarray, low: np.ndarray, high: np.ndarray, units: np.ndarray) -> np.ndarray:
    """(N,) which child of a box each point falls in. Only the long sides are halved."""
    sides, middle = (high - low) * units, low / 2 + high / 2
    if not ((low < middle) & (sides > sides.max() / 2)).any():  # The points coincide, so any division will do.
        return (np.arange(len(xyz)) % 8).astype(np.uint8)
    found = np.zeros(len(xyz), np.uint8)
    for axis in np.flatnonzero(sides > sides.max() / 2).tolist():
        found |= (xyz[:, axis] >= middle[axis]).view(np.uint8) << axis
    return found


def cells(xyz: np.ndarray, low: np.ndarray, sizes: np.ndarray, grid: int) -> np.ndarray:
    """(N,) numbers of the cells, of (3,) `sizes`, in a cubic grid that starts at `low`."""
    found = np.zeros(len(xyz), np.int32)
    for axis in np.flatnonzero(sizes > 0).tolist():
        steps = ((xyz[:, axis] - low[axis]) / sizes[axis]).astype(np.int32)
        found = found * grid + np.clip(steps, 0, grid - 1)
    return found


def _grid(depth: int) -> int:
    return _GRIDS[min(depth, len(_GRIDS) - 1)]


def _sample(pile: Pile, units: np.ndarray, grid: int, spacing: float) -> tuple[list, list[tuple[Pile, float]]]:
    """A point from each cell of a grid; and the others by octant, with an estimate of the distance between them."""
    children = [Pile(pile.dtype, pile.folder) for _ in range(8)]
    sampled, own = np.zeros(8, np.int64), []
    occupied, winners = np.zeros(grid**3, bool), np.empty(grid**3, np.int32)
    for records in pile.drain():
        xyz = np.asfortranarray(records["xyz"])
        cell, places = cells(xyz, pile.low, spacing / units, grid), np.arange(len(records), dtype=np.int32)
        winners[cell] = places
        chosen = np.flatnonzero((winners[cell] == places) & ~occupied[cell])
        occupied[cell[chosen]] = True
        groups = octants(xyz, pile.low, pile.high, units)
        sampled += np.bincount(groups[chosen], minlength=8)
        groups[chosen] = 8
        ends = np.bincount(groups, minlength=9).cumsum()
        *rest, sample = np.split(np.argsort(groups, kind="stable"), ends[:-1])
        own.append(records.take(sample))
        for child, rows in zip(children, rest, strict=True):
            child.add(records.take(rows))
    # On a surface, the sample and all the points cover the same area.
    pairs = [(child, max(count, 1)) for child, count in zip(children, sampled.tolist(), strict=True) if child.count]
    return own, [(child, spacing * math.sqrt(count / (count + child.count))) for child, count in pairs]


def _with_grains(nodes: np.ndarray) -> np.ndarray:
    """Give each inner node the geometric mean of the grains below it, point for point."""
    logs, weights = np.zeros(len(nodes)), np.zeros(len(nodes))
    for index in reversed(range(len(nodes))):
        node = nodes[index]
        if weights[index]:
            node["grain"] = math.exp(logs[index] / weights[index])
        weights[index] += node["count"]
        if node["parent"] >= 0:
            logs[node["parent"]] += weights[index] * math.log(max(node["grain"], 1e-30))
            weights[node["parent"]] += weights[index]
    return nodes
