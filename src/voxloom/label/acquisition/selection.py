"""From the scores and descriptors of a pool's units, to those that a budget buys."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.cluster.vq import vq

from voxloom.config import require
from voxloom.label.acquisition.strategies import SelectionSettings

WHOLE = -1
"""The region of a unit that is a whole scan."""
_SHORTLISTED = 50_000
"""The shortlist only saves time. In a small pool, its best tenth would leave whole classes out."""
_MOST_CLUSTERS, _MOST_CLUSTERS_OF_SWEEPS = 400, 150
_K_MEANS_ITERATIONS = 20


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
    predicted: np.ndarray | None = None
    """The commonest class that a model gives each region."""

    @staticmethod
    def join(parts: Sequence["Units"]) -> "Units":
        parts = [part for part in parts if len(part.scan)] or parts[:1]
        names = [name for name, values in vars(parts[0]).items() if values is not None]
        return Units(**{name: np.concatenate([getattr(part, name) for part in parts]) for name in names})


def check_budget(name: str, share: float) -> None:
    require(0 < share <= 1, f"{name} is a share of the points above 0 and up to 1, as 0.05 is 5%, not {share:g}.")


def select(
    method: str, units: Units, budget: int, settings: SelectionSettings, sweep: bool, rng: np.random.Generator
) -> np.ndarray:
    """Rank the units that have not been chosen before, and take them in that order while the budget lasts.

    Args:
        method: A strategy's.
        units: Those of the whole pool.
        budget: In points. The chosen units never cost more.
        settings: For ReDAL.
        sweep: Whether the scans are single LiDAR sweeps.
        rng: For the strategies that draw.

    Returns:
        (K,) the rows of the chosen units, best first.
    """
    rows = np.flatnonzero(units.cost > 0)
    if not (units.cost[rows] <= budget).any():
        return rows[:0]
    if method == "core-set":
        return core_set(units.descriptor, units.cost, budget)
    if method == "random":
        order = rng.permutation(len(rows))
    elif method == "diversity":
        affordable = math.ceil(budget / units.cost[rows].mean())
        order = spread_order(units.descriptor[rows], affordable, rng)
    elif method == "redal":
        order = redal_order(units.score[rows], units.descriptor[rows], settings, sweep)
        if settings.class_budgets and units.predicted is not None:
            order = order[share_among_classes(units.predicted[rows[order]], units.cost[rows[order]])]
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


def share_among_classes(predicted: np.ndarray, cost: np.ndarray) -> np.ndarray:
    """A new order for ranked units, any start of which spends on each predicted class by the root of its points.

    Uncertainty alone seldom picks a class that the model mistakes with confidence.
    """
    spent = np.empty(len(cost))
    for label in np.unique(predicted):
        own = cost[predicted == label]
        spent[predicted == label] = (own.cumsum() - own / 2) / np.sqrt(own.sum())
    return np.argsort(spent, kind="stable")


def redal_order(score: np.ndarray, descriptor: np.ndarray, settings: SelectionSettings, sweep: bool) -> np.ndarray:
    """ReDAL's diversity-aware ranking of units with (U,) scores and (U, D) descriptors.

    The best units are clustered by their descriptors, and the score of each cluster's j-th best is multiplied by
    `decay` j - 1 times, so that no kind of region takes the whole budget.
    """
    order = np.argsort(-score, kind="stable")
    usual_length = max(len(order) / 10, _SHORTLISTED) if sweep else len(order)
    length = len(order) * settings.shortlist if settings.shortlist else usual_length
    shortlist, rest = np.split(order, [math.ceil(length)])

    most_clusters = _MOST_CLUSTERS_OF_SWEEPS if sweep else _MOST_CLUSTERS
    clusters = settings.clusters or min(most_clusters, math.ceil(len(shortlist) / 10))
    _, cluster = k_means(descriptor[shortlist], clusters, np.random.default_rng(0))

    decayed = score[shortlist] * settings.decay ** _place_in_cluster(cluster)
    return np.concatenate([shortlist[np.argsort(-decayed, kind="stable")], rest])


def spread_order(descriptor: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """The most typical unit of each of `count` kinds, then the second most typical of each, and so on."""
    standard = (descriptor - descriptor.mean(axis=0)) / descriptor.std(axis=0).clip(min=1e-4)
    centres, cluster = k_means(standard, min(count, _MOST_CLUSTERS), rng)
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
        row = int(np.where(affordable, far, -1).argmax())
        chosen.append(row)
        gap = np.minimum(gap, _squared(descriptor, descriptor[row]))
        budget -= cost[row]
        affordable[row] = False
        affordable &= cost <= budget
    return np.array(chosen, np.int64)


def k_means(rows: np.ndarray, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """At most `count` centres of (U, D) rows, and each row's cluster, by Lloyd's algorithm from k-means++.

    SciPy's `kmeans2` fails on repeated rows, and only a process-wide filter silences its warning of an empty cluster.
    """
    starts: list[int] = []
    gap = np.full(len(rows), np.inf)
    while len(starts) < count and gap.any():
        starts.append(rng.choice(len(rows), p=gap / gap.sum() if starts else None))
        gap = np.minimum(gap, _squared(rows, rows[starts[-1]]))
    centres, ones = rows[starts], np.ones(len(rows), rows.dtype)
    for _ in range(_K_MEANS_ITERATIONS):
        cluster = vq(rows, centres)[0]
        members = sparse.csr_array((ones, (cluster, np.arange(len(rows)))), (len(centres), len(rows)))
        sizes = members.sum(axis=1)[:, None]
        np.divide(members @ rows, sizes, out=centres, where=sizes > 0)
    return centres, cluster


def _squared(rows: np.ndarray, row: np.ndarray) -> np.ndarray:
    offsets = rows - row
    return np.einsum("ij,ij->i", offsets, offsets)


def _place_in_cluster(cluster: np.ndarray) -> np.ndarray:
    """For each row, how many earlier rows share its cluster."""
    order = np.argsort(cluster, kind="stable")
    place = np.empty_like(order)
    place[order] = np.arange(len(order)) - np.searchsorted(cluster[order], cluster[order])
    return place
