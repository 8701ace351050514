"""Trying candidate poses, the cheapest kinds first, until one is beyond doubt."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from voxloom.register.birdseye import Plan, plan_poses, up_directions
from voxloom.register.descriptors import descriptor_poses
from voxloom.register.gicp import move, refine
from voxloom.register.surface import Surface
from voxloom.register.verify import FIRM_SUPPORT, Verdict, verify

FROM_INITIAL = "initial pose"
_SURE = 0.9
_SCREENED_POINTS, _REFINED_POINTS = 700, 2500
_MOSTLY = 0.7
_FINALISTS = 3
_DISTINCT = 2.0
"""Poses are the same if they put points within this many voxels of each other, on average."""


@dataclass(frozen=True)
class Candidate:
    pose: np.ndarray
    verdict: Verdict
    method: str


def search(
    source: Surface, target: Surface, initial: np.ndarray | None = None, *, local: bool = False
) -> list[Candidate]:
    """Distinct refined poses, the best first. An `initial` pose that leads to a trusted one settles the matter."""
    few, many = source.informative(_SCREENED_POINTS), source.informative(_REFINED_POINTS)
    found: list[Candidate] = []
    if initial is not None:
        # A wide reach rescues a poor guess, but where little overlaps it can pull a good one away.
        starts = [initial, refine(few, target, initial, reaches=(12.0, 6.0), steps=20)]
        poses = refine(many, target, np.array(starts), reaches=(3.0, 1.5), steps=15)
        found = _ranked([Candidate(pose, verify(source, target, pose), FROM_INITIAL) for pose in poses], few)[:1]
        if local or found[0].verdict.trusted:
            return found

    def consider(proposals: list[tuple[np.ndarray, str]]) -> list[Candidate]:
        poses = refine(few, target, np.array([pose for pose, _ in proposals]), reaches=(3.0,), steps=6)
        merits = np.array([verify(few, target, pose, both_ways=False).merit for pose in poses])
        finalists: list[int] = []
        for index in np.argsort(-merits, kind="stable"):
            known = [*poses[finalists], *(each.pose for each in found)]
            if len(finalists) < _FINALISTS and merits[index] >= merits.max() - 1.5 and _new(poses[index], known, few):
                finalists.append(index)
        refined = zip(finalists, refine(many, target, poses[finalists], reaches=(2.0, 1.25)), strict=True)
        return _ranked([*found, *(Candidate(p, verify(source, target, p), proposals[i][1]) for i, p in refined)], few)

    probed = None
    for proposals in _proposals(source, target):
        found = consider(proposals)
        best = found[0]
        if (
            best is not probed
            and best.verdict.consistency > 0.3
            and (best.verdict.support < FIRM_SUPPORT or not _sure(best))
        ):
            found, probed = consider(_slid(best, source)), best
        if _sure(found[0]) and found[0].verdict.overlap > _MOSTLY:
            found = consider(_turned(found[0], source))
        if _sure(found[0]) and not any(each.verdict.rivals(found[0].verdict) for each in found[1:]):
            break
    return found


def _sure(candidate: Candidate) -> bool:
    return candidate.verdict.confidence >= _SURE


def _slid(candidate: Candidate, source: Surface) -> list[tuple[np.ndarray, str]]:
    """The pose shifted along its loosest direction, where a better fit or an equal one is likeliest to be."""
    normals = source.normals[candidate.verdict.matched] @ candidate.pose[:3, :3].T
    step = np.zeros((4, 4))
    step[:3, 3] = source.voxel * np.linalg.eigh(normals.T @ normals)[1][:, 0]
    return [(candidate.pose + voxels * step, candidate.method) for voxels in (-12, -7, -3.5, 3.5, 7, 12)]


def _turned(candidate: Candidate, source: Surface) -> list[tuple[np.ndarray, str]]:
    """The pose after each turn that would map a box-like overlap onto itself. Only furniture can tell them apart."""
    overlap = source.select(np.flatnonzero(candidate.verdict.matched))
    first, second = [*up_directions(overlap, 2), np.eye(3)[0]][:2]
    axes = np.linalg.qr(np.c_[first, second], "complete")[0].T
    centre = np.quantile(overlap.xyz @ axes.T, [0.01, 0.99], axis=0).mean(axis=0) @ axes
    turns = np.tile(np.eye(4), (9, 1, 1))
    turns[:, :3, :3] = Rotation.from_rotvec(np.r_[axes, 2 * axes, -axes] * (np.pi / 2)).as_matrix()
    turns[:, :3, 3] = centre - turns[:, :3, :3] @ centre
    return [(candidate.pose @ turn, candidate.method) for turn in turns]


def _proposals(source: Surface, target: Surface) -> Iterator[list[tuple[np.ndarray, str]]]:
    """Batches of rough poses, each with the name of its method."""

    def named(poses: Iterable[np.ndarray], count: int, method: str = "bird's-eye search") -> list:
        return [(pose, method) for pose in itertools.islice(poses, count)]

    ups = up_directions(source), up_directions(target)
    plans = Plan(source, ups[0][0]), Plan(target, ups[1][0])
    level = plan_poses(*plans)
    yield [(np.eye(4), "positions as given"), *named(level, 5)]
    if described := named(descriptor_poses(source, target, 12), 12, "shape descriptors"):
        yield described
    if deeper := named(level, 40):
        yield deeper
    # The largest plane of one cloud may be a wall or a ceiling in the other.
    turned = [(Plan(source, up), plans[1]) for up in (-ups[0][0], *ups[0][1:2])]
    turned += [(plans[0], Plan(target, up)) for up in ups[1][1:2]]
    if others := [each for pair in turned for each in named(plan_poses(*pair), 5)]:
        yield others


def _new(pose: np.ndarray, known: list[np.ndarray], surface: Surface) -> bool:
    xyz = surface.xyz[::8]
    gaps = np.linalg.norm(move(np.reshape(known, (-1, 4, 4)), xyz) - move(pose, xyz), axis=-1).mean(axis=-1)
    return bool((gaps > _DISTINCT * surface.voxel).all())


def _ranked(candidates: list[Candidate], surface: Surface) -> list[Candidate]:
    ranked: list[Candidate] = []
    for each in sorted(candidates, key=lambda each: each.verdict.merit, reverse=True):
        if _new(each.pose, [other.pose for other in ranked], surface):
            ranked.append(each)
    return ranked
