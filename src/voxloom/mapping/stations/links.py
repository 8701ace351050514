"""Every pose in which two stations fit each other. A pair alone often allows several."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from voxloom.geometry.poses import move, pose_of
from voxloom.mapping.stations.evidence import LEAST_SHARED, Evidence, Judge, partners
from voxloom.mapping.stations.station import Station
from voxloom.register.classical.surface import dot

_FITTED, _STEPS = 400, 5
_STAGES = ((4.0, 1.5), (2.5, 0.4), (2.0, 0.08))
"""In voxels: the correspondence distance, and the gap at which a match's weight falls to a quarter."""
_SCREENED, _ROUGH_MARGIN, _ROUGH_VIOLATION = 3, 2.0, 0.06
"""A guess is screened on every so many probes, with a margin in voxels, and passes with this share in free space."""
_CLEANEST, _FIRST = 7, 3
_SAME = 1.5
"""Poses are one if they put a station's surface within this many voxels of each other."""


class Candidate(NamedTuple):
    target_from_source: np.ndarray
    evidence: Evidence


def fitting_poses(source: Station, target: Station, guesses: Sequence[np.ndarray]) -> list[Candidate]:
    """The distinct poses that some (4, 4) guesses at `target_from_source` lead to, and that the two scans allow."""
    tried, allowed = list[np.ndarray](), list[Candidate]()
    for guess in _most_promising(source, target, guesses):
        if any(is_same(guess, each, source) for each in tried):
            continue
        pose = fit(source, target, guess)
        if not any(is_same(pose, each, source) for each in tried):
            evidence = weigh_pair(source, target, pose)
            allowed += [Candidate(pose, evidence)] if evidence.possible and evidence.shared >= LEAST_SHARED else []
        tried.append(pose)
    return allowed


def weigh_pair(source: Station, target: Station, target_from_source: np.ndarray) -> Evidence:
    return Judge({0: target, 1: source}).weigh({0: np.eye(4)}, {1: target_from_source})


def displacement(pose: np.ndarray, other: np.ndarray, station: Station) -> float:
    """About how far apart two poses put a station's surface."""
    turn = np.linalg.norm(pose[:3, :3] - other[:3, :3]) / np.sqrt(2)
    return float(np.linalg.norm(pose[:3, 3] - other[:3, 3]) + 0.5 * turn * station.radius)


def is_same(pose: np.ndarray, other: np.ndarray, station: Station) -> bool:
    return displacement(pose, other, station) < _SAME * station.voxel


def fit(source: Station, target: Station, pose: np.ndarray) -> np.ndarray:
    """Point-to-plane ICP between patches that face the same way. A motion that nothing resists is not made."""
    voxel, other = target.voxel, target.surface
    # Through a door, a tenth of a scan overlaps the other, and a few patches of that fix the pose.
    rows = np.flatnonzero(target.image.check(source.surface.xyz, pose, _STAGES[0][0] * voxel).any(axis=1))
    xyz, normals = move(pose, source.surface.xyz[rows]), source.surface.normals[rows] @ pose[:3, :3].T
    sample = source.surface.select(rows[partners(xyz, normals, other, _STAGES[0][0], 0.9) >= 0]).informative(_FITTED)

    for reach, width in _STAGES:
        for _ in range(_STEPS):
            xyz, normals = move(pose, sample.xyz), sample.normals @ pose[:3, :3].T
            found = partners(xyz, normals, other, reach, 0.9)
            if (paired := found >= 0).sum() < 12:
                return pose
            xyz, normals = xyz[paired], (normals[paired] + other.normals[found[paired]]) / 2
            gaps, pivot = dot(other.xyz[found[paired]] - xyz, normals), xyz.mean(axis=0)
            slopes = np.c_[np.cross(xyz - pivot, normals) / source.radius, normals]
            weighted = slopes.T / (1 + (gaps / (width * voxel)) ** 2) ** 2
            step = np.linalg.solve(weighted @ slopes + 0.1 * np.eye(6), weighted @ gaps)
            turn = Rotation.from_rotvec(step[:3] / source.radius).as_matrix()
            pose = pose_of(turn, pivot + step[3:] - turn @ pivot) @ pose
            if np.abs(step).max() < 0.05 * width * voxel:
                break
    return pose


def _most_promising(source: Station, target: Station, guesses: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The guesses that put the least in free space for what they share; and the first few, in case people are about."""
    counts, margin = np.zeros((len(guesses), 2)), _ROUGH_MARGIN * source.voxel
    ours, theirs = (np.ascontiguousarray(each.probes.xyz[::_SCREENED]) for each in (source, target))
    for count, guess in zip(counts, guesses, strict=True):
        seen = np.r_[target.image.check(ours, guess, margin), source.image.check(theirs, np.linalg.inv(guess), margin)]
        count += _SCREENED * np.count_nonzero(seen[:, 0]), _SCREENED * np.count_nonzero(seen[:, 1])
    through, at = counts.T
    worthy = np.flatnonzero((at > LEAST_SHARED) & (through < _ROUGH_VIOLATION * at))
    cleanest = worthy[np.argsort((through[worthy] + 15) / at[worthy], kind="stable")]
    return [guesses[index] for index in dict.fromkeys([*cleanest[:_CLEANEST], *worthy[:_FIRST]])]
