"""Recognising training points again, after they were sorted, cut, thinned, moved, relabelled or shared between tiles.

A sketch keeps the hashes of a few of a cloud's points: those whose hash is smallest, so any copy picks the same ones.
Coordinates are rounded to a cell far finer than the points' spacing, and wrapped every 10,000 cells, so a sketch does
not say where the site is. Models store sketches, so none of this may change.
"""

import base64
import math
from collections.abc import Iterable

import numpy as np

from voxloom.geometry.cloud import PointCloud
from voxloom.io.columns import blocks
from voxloom.ops.spatial import Tree, point_spacing

_PERIOD = 10_000
_METRES_IN_A_DEGREE = 1e5
_ALL_TAGS, _FEWEST_TAGS, _MOST_TAGS = 65_536, 64, 4096
_NEIGHBOURS, _MARGIN = 12, 4.0
"""A point counts as seen near a match: among so many sampled points, or within so many times the matches' spacing."""
_DECOYS = 3 * np.r_[np.eye(3, dtype=np.int64), -np.eye(3, dtype=np.int64)]
"""Shifts, in cells, that show how many points match by chance. Any level or upright plane survives four of the six."""


def sketches_of(cloud: PointCloud, clouds: int = 1) -> list[str]:
    """For one of so many `clouds`, which share the room in a card: where it lies, and from its own corner."""
    xyz = _positions(cloud)
    return [_sketch(xyz, _ALL_TAGS // clouds), _sketch(_from_corner(xyz), _FEWEST_TAGS)]


def _from_corner(xyz: np.ndarray) -> np.ndarray:
    """The same for a copy that was moved."""
    return xyz - xyz.min(axis=0) if len(xyz) else xyz


def _sketch(xyz: np.ndarray, tags: int) -> str:
    """`EXPONENT:THRESHOLD:TAGS`."""
    spacing = point_spacing(xyz) or 1.0
    exponent = min(-2, math.floor(math.log10(spacing / 4))) if spacing < 10 else math.floor(math.log10(spacing / 10))
    hashes = _hashes(xyz, exponent)
    count, threshold = int(np.clip(tags, _FEWEST_TAGS, _MOST_TAGS)), 2**64 - 1
    if len(hashes) > count:
        threshold = int(np.partition(hashes, count - 1)[count - 1]) | 0xFFFFFFFF
    kept = np.unique(hashes[hashes <= np.uint64(threshold)].astype("<u4"))
    return f"{exponent}:{threshold >> 32}:{base64.b64encode(kept.tobytes()).decode()}"


class SeenPoints:
    """The points that some sketches stand for."""

    def __init__(self, sketches: Iterable[str]) -> None:
        by_exponent: dict[int, list[tuple[int, np.ndarray]]] = {}
        for text in sketches:
            exponent, threshold, tags = text.split(":")
            entry = int(threshold), np.frombuffer(base64.b64decode(tags), "<u4")
            by_exponent.setdefault(int(exponent), []).append(entry)
        self._indices = [_Index(exponent, entries) for exponent, entries in by_exponent.items()]

    def among(self, cloud: PointCloud) -> np.ndarray:
        """(N,) bool: the rows of a cloud that were sketched, with a margin where the sample cannot tell."""
        seen = np.zeros(len(cloud), bool)
        xyz = _positions(cloud) if self._indices else np.empty((0, 3))
        for index in self._indices if len(xyz) else ():
            seen[cloud.valid] |= index.covers(xyz) | (index.covers(_from_corner(xyz)).mean() > 0.98)
        return seen


class _Index:
    """The sketches that have one cell size."""

    def __init__(self, exponent: int, entries: list[tuple[int, np.ndarray]]) -> None:
        self._exponent = exponent
        self._thresholds = np.array([threshold for threshold, _ in entries], np.uint64)
        tags = np.concatenate([tags for _, tags in entries])
        owners = np.repeat(np.arange(len(entries)), [len(tags) for _, tags in entries])
        order = np.lexsort((self._thresholds[owners], tags))[::-1]  # A shared tag goes to the fuller sample.
        self._tags, first = np.unique(tags[order], return_index=True)
        self._owners = owners[order][first]

    def covers(self, xyz: np.ndarray) -> np.ndarray:
        hashes = _hashes(xyz, self._exponent)
        rows, owners = self._matches(hashes)
        counts = np.bincount(owners, minlength=len(self._thresholds))
        if counts.max(initial=0) < 2:
            return np.zeros(len(xyz), bool)
        ranks = hashes >> np.uint64(32)
        sampled = np.searchsorted(np.sort(ranks[ranks <= self._thresholds.max()]), self._thresholds, side="right")
        overlapping = (counts >= 2) & (counts >= 0.8 * sampled)
        if ((counts >= 4) & ~overlapping).any():
            decoys = [self._matches(_hashes(xyz, self._exponent, shift))[1] for shift in _DECOYS]
            chance = np.bincount(np.concatenate(decoys), minlength=len(counts)) / 4
            overlapping |= counts >= 4 + chance + 5 * np.sqrt(chance)
        if not overlapping.any():
            return np.zeros(len(xyz), bool)
        matched = np.zeros(len(xyz), bool)
        matched[rows[overlapping[owners]]] = True
        return _around(xyz, matched, np.flatnonzero(matched | (ranks <= self._thresholds[overlapping].min())))

    def _matches(self, hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows whose hashes are in a sketch, and which sketch each is in."""
        ranks = hashes >> np.uint64(32)
        rows = np.flatnonzero(ranks <= self._thresholds.max()) if len(self._tags) else np.zeros(0, int)
        tags = hashes[rows].astype(np.uint32)
        at = np.searchsorted(self._tags, tags).clip(max=len(self._tags) - 1)
        found = (self._tags[at] == tags) & (ranks[rows] <= self._thresholds[self._owners[at]])
        return rows[found], self._owners[at[found]]


def _around(xyz: np.ndarray, matched: np.ndarray, sampled: np.ndarray) -> np.ndarray:
    """(N,) bool: the part of a cloud that the matches among its sampled rows stand for."""
    if matched[sampled].mean() > 0.98:
        return np.ones(len(xyz), bool)
    samples, matches = Tree(xyz[sampled]), Tree(xyz[matched])
    margin = _MARGIN * point_spacing(xyz[matched])
    seen = np.empty(len(xyz), bool)
    for rows in blocks(len(xyz)):
        nearest = samples.query(xyz[rows], min(_NEIGHBOURS, len(sampled)))[1]
        seen[rows] = matched[sampled][nearest].any(axis=1) | (matches.query(xyz[rows])[0][:, 0] <= margin)
    return seen


def _positions(cloud: PointCloud) -> np.ndarray:
    """In metres, or near enough for degrees, whose true length depends on which rows a file has."""
    units = cloud.unit_lengths
    if cloud.metadata.get("geographic"):
        units[:2] = _METRES_IN_A_DEGREE
    return cloud.xyz[cloud.valid] * units


def _hashes(xyz: np.ndarray, exponent: int, shift: np.ndarray | int = 0) -> np.ndarray:
    """(N,) uint64, by SplitMix64. The upper half picks the sample, and the lower half is the tag."""
    hashes = np.empty(len(xyz), np.uint64)
    for rows in blocks(len(xyz)):
        # The 0.01 keeps coordinates that end in 5 from flipping with a format's rounding.
        cells = np.floor(xyz[rows] * 10.0**-exponent + 0.51).clip(-1e18, 1e18).astype(np.int64)
        key = ((cells + shift) % _PERIOD @ [_PERIOD**2, _PERIOD, 1]).astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
        key = (key ^ key >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
        key = (key ^ key >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
        hashes[rows] = key ^ key >> np.uint64(31)
    return hashes
