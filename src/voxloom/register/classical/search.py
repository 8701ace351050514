"""Trying candidate poses, the cheapest kinds first, until one is beyond doubt."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from voxloom.geometry.poses import move
from voxloom.register.classical.birdseye import BirdsEyeImage, correlated_poses, up_directions
from voxloom.register.classical.descriptors import descriptor_poses
from voxloom.register.classical.gicp import refine
from voxloom.register.classical.surface import Surface
from voxloom.register.classical.verify import Verdict, verify

Proposal = tuple[np.ndarray, str]
"""A rough (4, 4) pose, and the name of the method that it comes from."""

FROM_INITIAL = "initial pose"
_SURE = 0.9
_SCREENED_POINTS, _REFINED_POINTS = 600, 1600
_MOSTLY = 0.7
_FINALISTS = 3
_DISTINCT = 2.0
"""Poses are the same if they put points within this many voxels of each other, on average."""


class Candidate(NamedTuple):
    pose: np.ndarray
    verdict: Verdict
    method: str = FROM_INITIAL


def from_guess(source: Surface, target: Surface, guess: np.ndarray) -> Candidate:
    """The refined pose that a rough (4, 4) `target_from_source` leads to."""
    # A long correspondence distance rescues a poor guess, but where little overlaps it can pull a good one away.
    widened = refine(source.informative(_SCREENED_POINTS), target, guess, max_distances=(12.0, 6.0), steps=20)
    poses = refine(source.informative(_REFINED_POINTS), target, np.array([guess, widened]), steps=15)
    return max((Candidate(pose, verify(source, target, pose)) for pose in poses), key=attrgetter("verdict.score"))


def search(source: Surface, target: Surface, leads: Sequence[Proposal] = (), *, quick: bool = False) -> list[Candidate]:
    """Distinct refined poses, the best first. `leads` are tried too. A `quick` search stops after two batches."""
    few, many = source.informative(_SCREENED_POINTS), source.informative(_REFINED_POINTS)

    def consider(proposals: Sequence[Proposal], found: list[Candidate]) -> list[Candidate]:
        """Screen proposals on a few points, and finish the best that are new."""
        poses = refine(few, target, np.array([pose for pose, _ in proposals]), max_distances=(3.0,), steps=6)
        scores = np.array([verify(few, target, pose, both_ways=False).score for pose in poses])
        finalists: list[int] = []
        for index in np.argsort(-scores, kind="stable"):
            known = [*poses[finalists], *(each.pose for each in found)]
            if len(finalists) < _FINALISTS and scores[index] >= scores.max() - 1.5 and _new(poses[index], known, few):
                finalists.append(index)
        return finish([(poses[index], proposals[index][1]) for index in finalists], found)

    def finish(proposals: Sequence[Proposal], found: list[Candidate]) -> list[Candidate]:
        """Refine and verify proposals in full, and rank them among those found."""
        poses = refine(many, target, np.reshape([pose for pose, _ in proposals], (-1, 4, 4)), max_distances=(2.0, 1.25))
        new = [
            Candidate(pose, verify(source, target, pose), method)
            for pose, (_, method) in zip(poses, proposals, strict=True)
        ]
        return _ranked([*found, *new], few)

    found, probed = finish(leads, []), None
    for proposals in itertools.islice(_proposals(source, target), 2 if quick else None):
        found = consider(proposals, found)
        best = found[0]
        if best is not probed and best.verdict.plausible:
            if not (best.verdict.firm and _sure(best)):
                found = consider(_slid(best, source), found)
            if best.verdict.overlap > _MOSTLY:
                found = consider(_turned(best, source), found)
            probed = best
        if _sure(found[0]) and not any(each.verdict.rivals(found[0].verdict) for each in found[1:]):
            break
    return found


def _sure(candidate: Candidate) -> bool:
    return candidate.verdict.confidence >= _SURE and not candidate.verdict.corner


def _slid(candidate: Candidate, source: Surface) -> list[Proposal]:
    """The pose shifted along its loosest direction, where a better fit or an equal one is likeliest to be."""
    normals = source.normals[candidate.verdict.matched] @ candidate.pose[:3, :3].T
    step = np.zeros((4, 4))
    step[:3, 3] = source.voxel * np.linalg.eigh(normals.T @ normals)[1][:, 0]
    return [(candidate.pose + voxels * step, candidate.method) for voxels in (-12, -7, -3.5, 3.5, 7, 12)]


def _turned(candidate: Candidate, source: Surface) -> list[Proposal]:
    """The pose after each turn that would map a box-like overlap onto itself. Only furniture can tell them apart."""
    overlap = source.select(np.flatnonzero(candidate.verdict.matched))
    first, second = [*up_directions(overlap, 2), np.eye(3)[0]][:2]
    axes = np.linalg.qr(np.c_[first, second], "complete")[0].T
    centre = np.quantile(overlap.xyz @ axes.T, [0.01, 0.99], axis=0).mean(axis=0) @ axes
    turns = np.tile(np.eye(4), (9, 1, 1))
    turns[:, :3, :3] = Rotation.from_rotvec(np.r_[axes, 2 * axes, -axes] * (np.pi / 2)).as_matrix()
    turns[:, :3, 3] = centre - turns[:, :3, :3] @ centre
    return [(candidate.pose @ turn, candidate.method) for turn in turns]


def _proposals(source: Surface, target: Surface) -> Iterator[list[Proposal]]:
    def named(poses: Iterable[np.ndarray], count: int, method: str = "bird's-eye search") -> list[Proposal]:
        return [(pose, method) for pose in itertools.islice(poses, count)]

    ups = up_directions(source), up_directions(target)
    images = BirdsEyeImage(source, ups[0][0]), BirdsEyeImage(target, ups[1][0])
    level = correlated_poses(*images)
    yield [(np.eye(4), "positions as given"), *named(level, 5)]
    if described := named(descriptor_poses(source, target, 12), 12, "shape descriptors"):
        yield described
    if deeper := named(level, 40):
        yield deeper
    # The largest plane of one cloud may be a wall or a ceiling in the other.
    turned = [(BirdsEyeImage(source, up), images[1]) for up in (-ups[0][0], *ups[0][1:2])]
    turned += [(images[0], BirdsEyeImage(target, up)) for up in ups[1][1:2]]
    if others := [each for pair in turned for each in named(correlated_poses(*pair), 5)]:
        yield others


def _new(pose: np.ndarray, known: list[np.ndarray], surface: Surface) -> bool:
    xyz = surface.xyz[::8]
    gaps = np.linalg.norm(move(np.reshape(known, (-1, 4, 4)), xyz) - move(pose, xyz), axis=-1).mean(axis=-1)
    return bool((gaps > _DISTINCT * surface.voxel).all())


def _ranked(candidates: list[Candidate], surface: Surface) -> list[Candidate]:
    ranked: list[Candidate] = []
    for each in sorted(candidates, key=attrgetter("verdict.score"), reverse=True):
        if _new(each.pose, [other.pose for other in ranked], surface):
            ranked.append(each)
    return ranked
