"""Geometric verification: what confirms a pose, what contradicts it, and whether any motion is left free.

A share of inliers says little. Ground matches ground anywhere, walls match at any shift along a street, and most of a
scan may lie where the other never looked. What gives a wrong pose away is free-space violations: points that hover over
a surface of the other scan. Had they been there, that scanner would have seen them.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import linalg

from voxloom.geometry.poses import move
from voxloom.register.classical.corner import is_corner
from voxloom.register.classical.surface import Surface, dot, thinned
from voxloom.register.classical.thresholds import THRESHOLDS

_LEAST_CONSTRAINT, _SLIGHT_CONSTRAINT, _FIRM_CONSTRAINT = THRESHOLDS.constraints


@dataclass(frozen=True)
class Verdict:
    """The evidence for a pose."""

    matched: np.ndarray
    """(N,) bool: source points that lie on the target's surface and face as it does."""
    constraint: float = 0.0
    """Near 0 under degeneracy: how many voxels' worth of matches squarely resist the least resisted motion."""
    consistency: float = -10.0
    """The logarithm of how far confirmation outweighs contradiction. It is at most about 4."""
    odds: float = 0.0
    """Matches for each free-space violation, whichever way they face."""
    corner: bool = False
    """Whether a trusted fit rests on a floor, walls and a ceiling alone, so that another place would give it too."""

    @property
    def overlap(self) -> float:
        return float(self.matched.sum() / max(1, len(self.matched)))

    @property
    def confidence(self) -> float:
        """From 0 to 1, and above 0.5 only if the pose is both consistent and held in place."""
        bar, rise, steepness = THRESHOLDS.believable
        bar += rise * max(0.0, math.log(_SLIGHT_CONSTRAINT / (self.constraint + THRESHOLDS.floor)))
        believable = 1 / (1 + math.exp(steepness * (bar - self.consistency)))
        needed = max(_LEAST_CONSTRAINT, THRESHOLDS.accidental_constraint * self.overlap**2 * len(self.matched))
        return min(believable, self.constraint / (self.constraint + needed))

    @property
    def trusted(self) -> bool:
        return self.confidence >= 0.5

    @property
    def plausible(self) -> bool:
        """Whether the pose is worth a closer look, or a look at its neighbours."""
        return self.consistency > THRESHOLDS.plausible

    @property
    def firm(self) -> bool:
        """Whether every motion is strongly resisted."""
        return self.constraint >= _FIRM_CONSTRAINT

    @property
    def degenerate(self) -> bool:
        """Whether the pose fits cleanly, and is doubted only because little holds it in place."""
        odds, overlap = THRESHOLDS.degenerate
        return not self.trusted and self.odds > odds and self.overlap > overlap

    @property
    def score(self) -> float:
        """What ranks the poses of one pair."""
        weight, penalty = THRESHOLDS.score_weights
        return self.consistency + weight * math.log(self.constraint + THRESHOLDS.floor) - penalty * self.corner

    def rivals(self, best: "Verdict") -> bool:
        """Whether this other pose is about as believable as the best; or, if little holds that, as uncontradicted."""
        (margin, constraint), (odds, overlap) = THRESHOLDS.rival, THRESHOLDS.sliding_rival
        as_believable = self.consistency > best.consistency - margin and self.constraint > constraint * best.constraint
        as_clean = self.odds > max(THRESHOLDS.degenerate[0], odds * best.odds) and self.overlap > overlap * best.overlap
        return as_believable or (as_clean and not best.firm)


class _Correspondences(NamedTuple):
    """Points, each with its nearest partner on the other surface, in the target's frame. Lengths are in voxels."""

    xyz: np.ndarray
    normals: np.ndarray
    flatness: np.ndarray
    other_normals: np.ndarray
    """Turned to the side of `normals`."""
    other_flatness: np.ndarray
    distance: np.ndarray
    filled: np.ndarray
    beside: np.ndarray
    """Whether the partner is near enough to match, and of the same class."""
    matched: np.ndarray
    over: np.ndarray
    """Whether the other surface lies straight along its normal from here, as against ending short."""
    violating: np.ndarray
    """Whether the point is in the other scan's free space."""


def verify(source: Surface, target: Surface, pose: np.ndarray, *, both_ways: bool = True) -> Verdict:
    """The evidence for a pose.

    Args:
        source: The surface that moves.
        target: The surface that stays, at the same voxel size.
        pose: A refined (4, 4) `target_from_source`, in the surfaces' unit.
        both_ways: Test the target's points against the source too. Without, the source may be a sparse sample.
    """
    # Pair each point with its nearest on the other surface.
    rows, pairs = _correspondences(source, target, pose)
    matched = np.zeros(len(source), bool)
    matched[rows] = pairs.matched
    if matched.sum() < THRESHOLDS.fewest_matches:
        return Verdict(matched)
    if both_ways:
        pairs = _Correspondences(*map(np.concatenate, zip(pairs, _reversed(source, target, pose), strict=True)))

    # Weigh the matches against the free-space violations.
    flatness = np.minimum(pairs.flatness, pairs.other_flatness)
    weights = flatness * pairs.matched
    violations = float(pairs.violating @ pairs.other_flatness**2)
    odds = float(1 / ((violations + 1) / (weights.sum() + 1) + 1 / THRESHOLDS.best_odds))

    # Find the motion that is resisted least. Noise in the two clouds' normals cancels in their product.
    weights = weights * pairs.filled
    noise = _normal_noise(pairs, flatness, matched.mean())
    ours, theirs = _resistances(pairs, weights)
    constraint = float((np.clip(ours * theirs - noise, 0, 1) @ weights).min()) / (1 + both_ways)

    # Combine the evidence.
    consistency = _consistency(pairs, odds, constraint, resisting=np.clip(ours * ours - noise, 0, 1))
    verdict = Verdict(matched, constraint, consistency, odds)

    # Unless the clouds cover each other whole, the match may be one that any two corners would give.
    if both_ways and verdict.trusted and pairs.matched.sum() < THRESHOLDS.whole * (len(source) + len(target)):
        return replace(verdict, corner=is_corner(pairs.xyz[pairs.matched], pairs.normals[pairs.matched], violations))
    return verdict


def _correspondences(ours: Surface, theirs: Surface, pose: np.ndarray) -> tuple[np.ndarray, _Correspondences]:
    """Our rows that have a partner under `theirs_from_ours`, and how each lies to it."""
    moved = move(pose, ours.xyz)
    partners = theirs.nearest(moved, THRESHOLDS.search_distance)
    rows = np.flatnonzero(partners >= 0)
    partners = partners[rows]

    xyz = moved.take(rows, axis=0) / theirs.voxel
    normals = ours.normals.take(rows, axis=0) @ pose[:3, :3].T
    other_normals = theirs.normals.take(partners, axis=0)
    cosines = dot(normals, other_normals)
    other_normals *= np.copysign(1, cosines)[:, None]
    gaps = theirs.xyz.take(partners, axis=0) / theirs.voxel - xyz
    squared, height = dot(gaps, gaps), dot(gaps, other_normals)

    beside = squared < THRESHOLDS.match_distance**2
    if ours.labels is not None and theirs.labels is not None:
        beside &= ours.labels[rows] == theirs.labels[partners]
    coplanar = np.abs(height + dot(gaps, normals)) < THRESHOLDS.coplanar
    over = squared - height**2 < THRESHOLDS.sideways**2
    return rows, _Correspondences(
        xyz=xyz,
        normals=normals,
        flatness=ours.flatness[rows],
        other_normals=other_normals,
        other_flatness=theirs.flatness[partners],
        distance=np.sqrt(squared),
        filled=np.minimum(ours.filled[rows], theirs.filled[partners]),
        beside=beside,
        matched=beside & coplanar & (np.abs(cosines) > THRESHOLDS.parallel),
        over=over,
        violating=over & (np.abs(height) > THRESHOLDS.violation_height),
    )


def _reversed(source: Surface, target: Surface, pose: np.ndarray) -> _Correspondences:
    """Those of the target's points, in the target's frame."""
    pairs = _correspondences(target, source, np.linalg.inv(pose))[1]
    turn = pose[:3, :3].T
    return pairs._replace(
        xyz=pairs.xyz @ turn + pose[:3, 3] / target.voxel,
        normals=pairs.normals @ turn,
        other_normals=pairs.other_normals @ turn,
    )


def _normal_noise(pairs: _Correspondences, flatness: np.ndarray, overlap: float) -> np.ndarray | float:
    """The usual noise, or less where smooth surfaces fit cleanly: then even gentle slopes hold a pose."""
    (smooth, share, broad), (slope, offset, least) = THRESHOLDS.clean_fit, THRESHOLDS.clean_noise
    if overlap > broad and (pairs.over & pairs.matched & (flatness > smooth)).sum() > share * pairs.over.sum():
        return np.clip(slope * (1 - flatness) - offset, least, THRESHOLDS.normal_noise)
    return THRESHOLDS.normal_noise


def _consistency(pairs: _Correspondences, odds: float, constraint: float, resisting: np.ndarray) -> float:
    """The logarithm of a product of factors. `resisting` is (6, N): how far each point resists each motion."""
    touching = pairs.distance < THRESHOLDS.touching
    agreement = (resisting @ touching) / (resisting @ (touching | pairs.violating) + 1)

    # Foliage, poles and edges have no reliable normal, but they coincide only under the right pose.
    (flat, coincident, near), (hits, trials) = THRESHOLDS.clutter, THRESHOLDS.clutter_prior
    clutter = pairs.distance[pairs.flatness < flat]
    coinciding = ((clutter < coincident).sum() + hits) / ((clutter < near).sum() + trials)

    factors = [
        odds,
        agreement.min() + THRESHOLDS.floor,
        np.clip(coinciding / (hits / trials), *THRESHOLDS.clutter_limits),
        min(1, constraint / _FIRM_CONSTRAINT + THRESHOLDS.floor),
        # In clouds that fill a volume, every point has another beside it, and a few of those match by chance.
        min(1, pairs.matched.sum() / (THRESHOLDS.above_chance * pairs.beside.sum())),
    ]
    return float(np.log(factors) @ THRESHOLDS.exponents)


def _resistances(pairs: _Correspondences, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(6, N) how far each of six independent motions lifts a point off its own plane, and off its partner's.

    The motions are the eigenvectors of the point-to-plane Hessian, so they include the one that is resisted least.
    Each moves the bulk of matched points by one on average.
    """
    shares = _bulk(pairs)
    x, y, z = arms = np.ascontiguousarray((pairs.xyz - shares @ pairs.xyz).T)
    ours, theirs = (
        np.array([y * w - z * v, z * u - x * w, x * v - y * u, u, v, w])
        for u, v, w in (pairs.normals.T, pairs.other_normals.T)
    )
    spread, metric = (arms * shares) @ arms.T, np.eye(6)
    metric[:3, :3] = (np.trace(spread) + 1) * np.eye(3) - spread
    hessian = (ours * weights) @ theirs.T
    motions = linalg.eigh(hessian + hessian.T, metric, check_finite=False)[1].T
    return motions @ ours, motions @ theirs


def _bulk(pairs: _Correspondences) -> np.ndarray:
    """(N,) shares of the matched points, fading far outside most, so that a few outliers do not measure every turn."""
    rows = thinned(np.flatnonzero(pairs.matched), 100)
    offsets = pairs.xyz - np.sort(pairs.xyz[rows], axis=0)[len(rows) // 2]
    squared = dot(offsets, offsets)
    limit = THRESHOLDS.outlying**2 * np.sort(squared[rows])[len(rows) // 2] + 1
    shares = pairs.matched / (1 + (squared / limit) ** 2)
    return shares / shares.sum()
