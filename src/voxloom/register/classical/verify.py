"""The evidence for a pose: what confirms it, what contradicts it, and whether any motion is left free.

A share of inliers says little. Ground matches ground anywhere, walls match at any shift along a street, and most of a
scan may lie where the other never looked. What gives a wrong pose away is points that hover over a surface of the other
scan: had they been there, that scanner would have seen them.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import linalg

from voxloom.geometry.rigid import move
from voxloom.register.classical.corner import is_corner
from voxloom.register.classical.surface import Surface

# Distances are in voxels.
_SEEN, _NEAR, _BESIDE, _TOUCHING, _COINCIDENT = 4.0, 2.5, 1.25, 0.8, 0.5
_COPLANAR, _HOVERING, _OVER = 0.2, 1.0, 0.9
_PARALLEL = 0.85
_FLAT = 0.7
_NOISE = 0.06
"""The squared sine that a normal may be off by, and that therefore resists nothing."""
_SMOOTH, _SNUG, _BROAD = 0.9, 0.9, 0.25
"""A fit is snug if this share of the common surface is this flat and matches, and that is this much of the source."""
_WHOLE = 0.85
_OUTLYING = 6.0
_ABOVE_CHANCE = 0.3
"""The share of points beside the other cloud that match is about 0.15 in noise, and over 0.4 in most true pairs."""
_BEST_ODDS = 60.0
_PLAUSIBLE = 0.3
_BELIEVABLE = 1.2
"""The consistency that a pose must exceed. That of a wrong pose in a street or a room seldom passes 1."""
_LEAST_SUPPORT, _SLIGHT_SUPPORT, FIRM_SUPPORT = 0.3, 3.0, 20.0
_STRAY = 1e-3
"""The support that each matched voxel may lend by accident, where two scans coincide down to their scan lines."""


@dataclass(frozen=True)
class Verdict:
    """The evidence for a pose."""

    matched: np.ndarray
    """(N,) bool: source points that lie on the target's surface and face as it does."""
    support: float = 0.0
    """How many voxels' worth of matched surface squarely resists the motion that is resisted least."""
    consistency: float = -10.0
    """The logarithm of how far confirmation outweighs contradiction. It is at most about 4."""
    odds: float = 0.0
    """Matched surface over hovering surface, whichever way they face."""
    corner: bool = False
    """Whether a trusted fit rests on a floor, walls and a ceiling alone, so that another place would give it too."""

    @property
    def overlap(self) -> float:
        return float(self.matched.mean()) if len(self.matched) else 0.0

    @property
    def confidence(self) -> float:
        """From 0 to 1, and above 0.5 only if the pose is both consistent and held in place."""
        bar = _BELIEVABLE + 0.6 * max(0.0, math.log(_SLIGHT_SUPPORT / (self.support + 0.01)))
        believable = 1 / (1 + math.exp(3 * (bar - self.consistency)))
        needed = max(_LEAST_SUPPORT, _STRAY * self.overlap**2 * len(self.matched))
        return min(believable, self.support / (self.support + needed))

    @property
    def trusted(self) -> bool:
        return self.confidence >= 0.5

    @property
    def plausible(self) -> bool:
        """Whether the pose is worth a closer look, or a look at its neighbours."""
        return self.consistency > _PLAUSIBLE

    @property
    def loose(self) -> bool:
        """Whether the pose fits cleanly, and is doubted only because little holds it in place."""
        return not self.trusted and self.odds > 20 and self.overlap > 0.05

    @property
    def merit(self) -> float:
        """What ranks the poses of one pair."""
        return self.consistency + 0.5 * math.log(self.support + 0.01) - 2 * self.corner

    def rivals(self, best: "Verdict") -> bool:
        """Whether this other pose is about as believable as the best; or, if little holds that, as uncontradicted."""
        if best.support < FIRM_SUPPORT and self.odds > max(20, 0.75 * best.odds) and self.overlap > 0.6 * best.overlap:
            return True
        return self.consistency > best.consistency - 0.2 and self.support > 0.5 * best.support


class _Contacts(NamedTuple):
    """Points with the other surface in sight, in the target's frame. Lengths are in voxels."""

    xyz: np.ndarray
    normals: np.ndarray
    flatness: np.ndarray
    other_normals: np.ndarray
    """Turned to the side of `normals`."""
    other_flatness: np.ndarray
    distance: np.ndarray
    filled: np.ndarray
    beside: np.ndarray
    """Whether the other point is near enough to match, and of the same class."""
    matched: np.ndarray
    over: np.ndarray
    """Whether the other surface lies straight along its normal from here, as against ending short."""
    hovering: np.ndarray


def verify(source: Surface, target: Surface, pose: np.ndarray, *, both_ways: bool = True) -> Verdict:
    """The evidence for a refined (4, 4) `target_from_source`.

    Without `both_ways`, the target's points are not tested against the source, which may then be a sparse sample.
    """
    rows, contacts = _contacts(source, target, pose)
    matched = np.zeros(len(source), bool)
    matched[rows] = contacts.matched
    if matched.sum() < 10:
        return Verdict(matched)
    if both_ways:
        back = _contacts(target, source, np.linalg.inv(pose))[1]
        turn, shift = pose[:3, :3].T, pose[:3, 3] / target.voxel
        back = back._replace(
            xyz=back.xyz @ turn + shift, normals=back.normals @ turn, other_normals=back.other_normals @ turn
        )
        contacts = _Contacts(*map(np.concatenate, zip(contacts, back, strict=True)))
    verdict = Verdict(matched, *_weigh(contacts, 2 if both_ways else 1, broad=bool(matched.mean() > _BROAD)))
    # Where the clouds cover each other whole, their outlines agree too, which corners of two places would not.
    if both_ways and verdict.trusted and contacts.matched.sum() < _WHOLE * (len(source) + len(target)):
        agreed = contacts.xyz[contacts.matched], contacts.normals[contacts.matched]
        return replace(verdict, corner=is_corner(*agreed, _contradiction(contacts)))
    return verdict


def _contacts(ours: Surface, theirs: Surface, pose: np.ndarray) -> tuple[np.ndarray, _Contacts]:
    moved = move(pose, ours.xyz)
    others = theirs.tree.query(moved, 1, _SEEN * theirs.voxel)[1][:, 0]
    rows = np.flatnonzero(others >= 0)
    xyz, others = moved.take(rows, axis=0) / theirs.voxel, others[rows]
    normals, other_normals = ours.normals.take(rows, axis=0) @ pose[:3, :3].T, theirs.normals.take(others, axis=0)
    gaps, cosines = theirs.xyz.take(others, axis=0) / theirs.voxel - xyz, _dot(normals, other_normals)
    other_normals *= np.copysign(1, cosines)[:, None]
    squared, height = _dot(gaps, gaps), _dot(gaps, other_normals)
    beside = squared < _BESIDE**2
    if ours.labels is not None and theirs.labels is not None:
        beside &= ours.labels[rows] == theirs.labels[others]
    matched = beside & (np.abs(height + _dot(gaps, normals)) < 2 * _COPLANAR) & (np.abs(cosines) > _PARALLEL)
    over = squared - height**2 < _OVER**2
    hovering = over & (np.abs(height) > _HOVERING)
    planes, filled = (normals, ours.flatness[rows], other_normals, theirs.flatness[others]), ours.filled[rows]
    filled = np.minimum(filled, theirs.filled[others])
    return rows, _Contacts(xyz, *planes, np.sqrt(squared), filled, beside, matched, over, hovering)


def _contradiction(contacts: _Contacts) -> float:
    return float(contacts.hovering @ contacts.other_flatness**2)


def _noise(contacts: _Contacts, flatness: np.ndarray, broad: bool) -> np.ndarray | float:
    """`_NOISE`, or less where clean surfaces fit snugly: then even the slopes of gentle terrain hold a pose."""
    if broad and (contacts.over & contacts.matched & (flatness > _SMOOTH)).sum() > _SNUG * contacts.over.sum():
        return np.clip(0.6 * (1 - flatness) - 0.014, 0.004, _NOISE)  # A perfect plane's flatness is about 0.97.
    return _NOISE


def _weigh(contacts: _Contacts, repeats: int, *, broad: bool) -> tuple[float, float, float]:
    """Support, consistency and odds. Each surface appears `repeats` times among the contacts."""
    flatness = np.minimum(contacts.flatness, contacts.other_flatness)
    weights, noise = flatness * contacts.matched, _noise(contacts, flatness, broad)
    ours, theirs = _resistances(contacts, weights * contacts.filled)
    # Noise in one cloud's normals is independent of the other's, so it cancels in their product.
    support = float((np.clip(ours * theirs - noise, 0, 1) @ (weights * contacts.filled)).min()) / repeats
    odds = 1 / ((_contradiction(contacts) + 1) / (weights.sum() + 1) + 1 / _BEST_ODDS)
    # The same question for each motion, asked only of the points that would resist it.
    facing, touching = np.clip(ours * ours - noise, 0, 1), contacts.distance < _TOUCHING
    worst = ((facing @ touching) / (facing @ (touching | contacts.hovering) + 1)).min()
    # Foliage, poles and edges have no reliable normal, but they coincide only under the right pose.
    clutter = contacts.distance[contacts.flatness < _FLAT]
    coincident = ((clutter < _COINCIDENT).sum() + 4) / ((clutter < _NEAR).sum() + 10)
    parts = [odds, worst + 0.01, np.clip(coincident / 0.4, 0.25, 1.25), min(1, support / FIRM_SUPPORT + 0.01)]
    # In clouds that fill a volume, every point has another beside it, and a few of those match by chance.
    parts.append(min(1, contacts.matched.sum() / (_ABOVE_CHANCE * contacts.beside.sum())))
    return support, float(np.log(parts) @ [1, 0.8, 1, 0.15, 4]), float(odds)


def _resistances(contacts: _Contacts, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(6, N) how far each of six independent motions lifts a point off its own plane, and off its partner's.

    The motions include the one that is resisted least, and each moves the bulk of matched points by one on average.
    """
    shares = _bulk(contacts)
    x, y, z = arms = np.ascontiguousarray((contacts.xyz - shares @ contacts.xyz).T)
    ours, theirs = (
        np.array([y * w - z * v, z * u - x * w, x * v - y * u, u, v, w])
        for u, v, w in (contacts.normals.T, contacts.other_normals.T)
    )
    spread, metric = (arms * shares) @ arms.T, np.eye(6)
    metric[:3, :3] = (np.trace(spread) + 1) * np.eye(3) - spread
    resistance = (ours * weights) @ theirs.T
    motions = linalg.eigh(resistance + resistance.T, metric, check_finite=False)[1].T
    return motions @ ours, motions @ theirs


def _bulk(contacts: _Contacts) -> np.ndarray:
    """(N,) shares of the matched points, fading far outside most, so that a few outliers do not measure every turn."""
    rows = np.flatnonzero(contacts.matched)
    rows = rows[:: len(rows) // 100 + 1]
    offsets = contacts.xyz - np.sort(contacts.xyz[rows], axis=0)[len(rows) // 2]
    squared = _dot(offsets, offsets)
    shares = contacts.matched / (1 + (squared / (_OUTLYING**2 * np.sort(squared[rows])[len(rows) // 2] + 1)) ** 2)
    return shares / shares.sum()


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", a, b)
