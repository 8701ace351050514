"""Where each station stands, given the poses that pairs of them allow.

Groups of stations are joined, the surest first, wherever one placing rules out every other. All of a group's scans
judge a placing, so a room that is taken, or a loop that does not close, speaks against a pose that one pair allows.
"""

import itertools
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from voxloom.geometry.poses import move
from voxloom.mapping.stations.evidence import AMPLE, Evidence, Judge, Poses
from voxloom.mapping.stations.links import Candidate, is_same
from voxloom.ops.spatial import VoxelTable

Candidates = Mapping[tuple[int, int], Sequence[Candidate]]
"""For stations a < b, each `a_from_b` that the pair allows."""


class Placing(NamedTuple):
    poses: Poses
    """Those of one group, in the frame of another."""
    evidence: Evidence


class Layout:
    """Begins with groups of stations whose poses among themselves are settled, and may be single ones."""

    def __init__(self, judge: Judge, groups: Sequence[Poses], candidates: Candidates) -> None:
        self.judge, self.groups, self.candidates = judge, list(groups), candidates
        self._history = [frozenset(group) for group in groups]
        """Every group that there has been."""

    def join(self) -> None:
        """Join groups for as long as any two have one placing that is beyond doubt."""
        winners = dict[tuple[frozenset[int], frozenset[int]], Placing | None]()
        while True:
            options = []
            for fixed, moving in itertools.combinations(self.groups, 2):
                if (key := (frozenset(fixed), frozenset(moving))) not in winners:
                    winners[key] = _winner(self.placings(fixed, moving))
                if winner := winners[key]:
                    options.append((fixed, winner))
            if not options:
                return
            fixed, winner = min(options, key=lambda option: _doubt(option[1].evidence))
            joined = {**fixed, **winner.poses}
            self.groups = [joined, *(group for group in self.groups if joined.keys().isdisjoint(group))]
            self._history.append(frozenset(joined))

    def placings(self, fixed: Poses, moving: Poses) -> list[Placing]:
        """The distinct ways to put one group on another that all of their scans allow."""
        tried, found = list[Poses](), list[Placing]()
        pairs = itertools.product(fixed, moving)
        links = [(a, b, each) for a, b in pairs for each in self.candidates.get((min(a, b), max(a, b)), ())]
        links.sort(key=lambda link: (not link[2].evidence.firm, -link[2].evidence.shared))
        for a, b, (link, _) in links:
            change = fixed[a] @ (link if a < b else np.linalg.inv(link)) @ np.linalg.inv(moving[b])
            poses = {index: change @ pose for index, pose in moving.items()}
            if not any(self._same(poses, each) for each in tried):
                tried.append(poses)
                if (evidence := self.judge.weigh(fixed, poses)).possible:
                    found.append(Placing(poses, evidence))
        return found

    def ground(self, group: Poses) -> int:
        """How much of the site a group's scans show."""
        stations, first = self.judge.stations, min(group)
        table = VoxelTable(4 * stations[first].voxel)
        for index, pose in group.items():
            table.rows(move(np.linalg.solve(group[first], pose), stations[index].surface.xyz))
        return len(table)

    def doubtful(self, group: Poses, keeping: Collection[int] = ()) -> Collection[int]:
        """A part of a group that could stand elsewhere too, which may show only once the rest is in place.

        It is the smaller side of that choice, or the side without the stations that are known to be right.
        """
        others = [each for each in self.groups if group.keys().isdisjoint(each)]
        for part in sorted((each for each in self._history if each < group.keys()), key=len):
            inner = {index: group[index] for index in part}
            rest = {index: pose for index, pose in group.items() if index not in part}
            present = self.judge.weigh(rest, inner)
            rivals = [each for each in self.placings(rest, inner) if not self._same(inner, each.poses)]

            # A group that was left over may have as good a claim to the same room.
            for other in others if len(part) == 1 else ():
                claims = (each for each in self.placings(rest, other) if each.evidence.firm)
                rivals += [each for each in claims if not self.judge.weigh(inner, each.poses).possible]
            if not all(present.rules_out(each.evidence) for each in rivals):
                if keeping:
                    return inner if part.isdisjoint(keeping) else rest
                return inner if self.ground(inner) <= self.ground(rest) else rest
        return ()

    def _same(self, poses: Poses, others: Poses) -> bool:
        return all(is_same(pose, others[index], self.judge.stations[index]) for index, pose in poses.items())


def _winner(placings: Sequence[Placing]) -> Placing | None:
    for each in placings:
        rivals = (other.evidence for other in placings if other is not each)
        if each.evidence.firm and all(map(each.evidence.rules_out, rivals)):
            return each
    return None


def _doubt(evidence: Evidence) -> tuple[bool, float, float]:
    return evidence.shared < AMPLE, evidence.excess / evidence.weight, -evidence.weight
