"""From the scores and descriptors of a pool's units, to those that a budget buys."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np
from scipy.cluster.vq import kmeans2

from voxloom.config import require
from voxloom.label.acquisition.strategies import SelectionSettings

WHOLE = -1
"""The region of a unit that is a whole scan."""
_SHORTLISTED = 50_000
"""The shortlist only saves time. In a small pool, its best tenth would leave whole classes out."""


@dataclass(frozen=True)
class Units:
    """Regions or whole scans, one in each row. This is all that is kept of a pool while it is scored."""

    scan: np.ndarray
    region: np.ndarray
    cost: np.ndarray
    """The points that choosing it adds; 0 for one that has been chosen before."""
    score: np.ndarray
    descriptor: np.ndarray
    """(U, D) float32, with D = 0 for strategies that use none."""

    @staticmethod
    def join(parts: Sequence["Units"]) -> "Units":
        parts = [part for part in parts if len(part.scan)] or parts[:1]
        return Units(*(np.concatenate([getattr(part, each.name) for part in parts]) for each in fields(Units)))


def check_budget(name: str, share: float) -> None:
    require(0 < share <= 1, f"{name} is a share of the points above 0 and up to 1, as 0.05 is 5%, not {share:g}.")


def select(
    method: str, units: Units, budget: int, settings: SelectionSettings, sweep: bool, rng: np.random.Generator
) -> np.ndarray:
    """The rows of the chosen units, best first. Together they never cost more than `budget` points."""
    rows = np.flatnonzero(units.cost > 0)
    if not (units.cost[rows] <= budget).any():
        return rows[:0]
    if method == "core-set":
        return core_set(units.descriptor, units.cost, budget)
    if method == "random":
        order = rng.permutation(len(rows))
    elif method == "diversity":
        order = spread_order(units.descriptor[rows], math.ceil(budget / units.cost[rows].mean()), rng)
    elif method == "redal":
        order = redal_order(units.score[rows], units.descriptor[rows], settings, sweep)
    else:
        order = np.argsort(-units.score[rows], kind="stable")
    return spend(rows[order], units.cost, budget)


def spend(ranked: np.ndarray, cost: np.ndarray, budget: int) -> np.ndarray:
    """Take units in order, passing over those that no longer fit."""
    chosen = []
    for row, points in zip(ranked.tolist(), cost[ranked].tolist(), strict=True):
        if points <= budget:
            chosen.append(row)
            budget -= points
    return np.array(chosen, np.int64)


def redal_order(score: np.ndarray, descriptor: np.ndarray, settings: SelectionSettings, sweep: bool) -> np.ndarray:
    """By score, after that of each cluster's j-th best unit is multiplied by `decay` j - 1 times."""
    order = np.argsort(-score, kind="stable")
    usual = max(len(order) / 10, _SHORTLISTED) if sweep else len(order)
    shortlist, rest = np.split(order, [math.ceil(len(order) * settings.shortlist if settings.shortlist else usual)])
    count = settings.clusters or min(150 if sweep else 400, math.ceil(len(shortlist) / 10))
    _, cluster = k_means(descriptor[shortlist], count, np.random.default_rng(0))
    decayed = score[shortlist] * settings.decay ** _place_in_cluster(cluster)
    return np.concatenate([shortlist[np.argsort(-decayed, kind="stable")], rest])


def spread_order(descriptor: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """The most typical unit of each of `count` kinds, then the second most typical of each, and so on."""
    standard = (descriptor - descriptor.mean(axis=0)) / descriptor.std(axis=0).clip(min=1e-4)
    centres, cluster = k_means(standard, min(count, 400), rng)
    order = np.argsort(((standard - centres[cluster]) ** 2).sum(axis=1), kind="stable")
    turn = rng.permutation(len(centres))[cluster[order]]
    return order[np.lexsort((turn, _place_in_cluster(cluster[order])))]


def core_set(descriptor: np.ndarray, cost: np.ndarray, budget: int) -> np.ndarray:
    """Repeatedly take the unit farthest from all that are labelled or taken. With none, from the mean."""
    gap = np.full(len(cost), np.inf)
    for row in np.flatnonzero(cost == 0).tolist():
        gap = np.minimum(gap, _squared(descriptor, descriptor[row]))
    chosen: list[int] = []
    affordable = (cost > 0) & (cost <= budget)
    while affordable.any():
        far = _squared(descriptor, descriptor.mean(axis=0)) if np.isinf(gap[0]) else gap
        chosen.append(row := int(np.where(affordable, far, -1).argmax()))
        gap = np.minimum(gap, _squared(descriptor, descriptor[row]))
        budget -= cost[row]
        affordable[row] = False
        affordable &= cost <= budget
    return np.array(chosen, np.int64)


def k_means(rows: np.ndarray, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """At most `count` centres, and each row's. They start from k-means++, which in SciPy fails on repeated rows."""
    starts: list[int] = []
    gap = np.full(len(rows), np.inf)
    while len(starts) < count and gap.any():
        starts.append(rng.choice(len(rows), p=gap / gap.sum() if starts else None))
        gap = np.minimum(gap, _squared(rows, rows[starts[-1]]))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "One of the clusters is empty")
        return kmeans2(rows, rows[starts], iter=20, minit="matrix")


def _squared(rows: np.ndarray, row: np.ndarray) -> np.ndarray:
    offsets = rows - row
    return np.einsum("ij,ij->i", offsets, offsets)


def _place_in_cluster(cluster: np.ndarray) -> np.ndarray:
    """For each row, how many earlier rows share its cluster."""
    order = np.argsort(cluster, kind="stable")
    place = np.empty_like(order)
    place[order] = np.arange(len(order)) - np.searchsorted(cluster[order], cluster[order])
    return place
