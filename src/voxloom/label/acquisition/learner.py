"""The session's learner: from the labelled regions, a guess for every other, and the next one worth asking about."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from voxloom.datasets.labelled import IGNORED
from voxloom.segment.regions.classifier import Descriptors, RegionClassifier, balanced_sample, distances, margins
from voxloom.segment.regions.propagation import Examples

WORKING_POINTS = 8_000_000
"""Questions come from so many points of a pool, until those run out."""
_MOST_EXAMPLES, _MOST_SKIPS = 1200, 200
_ANCHORS, _ANCHOR_WEIGHT = 60, 0.02
"""Regions on which a model is taken at its word, lest one correction change its guesses everywhere."""
_LEAST_SCORE = 0.2
_UNKNOWN = -2
_CANDIDATES, _EXPLORED = 2000, 600
_FIRST_LOOKS, _EXPLORE_EVERY = 10, 8
_MARGIN_SCALE = 0.15
_SIZE_POWER, _SHARE_POWER = 0.6, 0.2


@dataclass(frozen=True)
class RegionPool:
    """Every region that can be asked about."""

    descriptors: Descriptors
    """With scaled features."""
    sizes: np.ndarray
    """(R,) in points."""
    prior: np.ndarray | None = None
    """(R, classes) a network's probabilities."""


class Guesses(NamedTuple):
    labels: np.ndarray
    """(R,) class indices, or `IGNORED`."""
    confidence: np.ndarray
    """(R,) from 0 to 1, or NaN."""


def guesses_from(scores: np.ndarray) -> Guesses:
    """For (R, classes) scores. Where all are low, there is none."""
    scores = np.pad(scores, ((0, 0), (1, 0)), constant_values=_LEAST_SCORE)
    labels = scores.argmax(axis=1) - 1
    return Guesses(labels, np.where(labels == IGNORED, np.nan, scores.max(axis=1).clip(max=1)).astype(np.float32))


class Learner:
    """It is fitted anew after each answer, and never changes, so undoing one leaves no trace.

    Args:
        pool: The regions.
        examples: Those that hold labels.
        skipped: Those that a person could not name. Their like are asked about less.
    """

    def __init__(self, pool: RegionPool, examples: Examples, skipped: np.ndarray) -> None:
        self.pool, self._classes = pool, examples.shares.shape[1]
        given = examples.shares.argmax(axis=1) if len(examples.regions) else np.zeros(0, np.int64)
        self._counts, self._asked = np.bincount(given, minlength=self._classes), len(given) + len(skipped)
        kept, skipped = balanced_sample(given, _MOST_EXAMPLES), skipped[-_MOST_SKIPS:]
        regions, weights = examples.regions[kept], examples.weights[kept]
        targets = examples.shares[kept] - self._prior(regions)
        self._seen = np.r_[regions, skipped]
        if pool.prior is not None:
            anchors = np.random.default_rng(0).permutation(np.flatnonzero(pool.prior.sum(axis=1) > 0.5))[:_ANCHORS]
            regions, weights = np.r_[regions, anchors], np.r_[weights, np.full(len(anchors), _ANCHOR_WEIGHT)]
            targets = np.r_[targets, np.zeros((len(anchors), self._classes))]
        self._classifier = RegionClassifier(pool.descriptors[regions], targets, weights)
        self._skipped, count = skipped, len(pool.sizes)
        self._guesses = Guesses(np.full(count + 1, _UNKNOWN, np.int16), np.full(count + 1, np.nan, np.float32))
        self._guesses.labels[-1] = IGNORED

    def guess(self, regions: np.ndarray) -> Guesses:
        """For any regions, of which -1 is none. Each is worked out once."""
        labels, confidence = self._guesses
        new = np.flatnonzero(np.bincount(regions[labels[regions] == _UNKNOWN]))
        found = guesses_from(self._scores(new)[0])
        confidence[new] = found.confidence  # First, since another thread takes a label as the sign of both.
        labels[new] = found.labels
        return Guesses(labels[regions], confidence[regions])

    def corrections(self, regions: Descriptors) -> np.ndarray:
        """(R, classes) scores for regions with scaled features, before a network's probabilities are added."""
        return self._classifier(regions)[0]

    def choose(self, free: np.ndarray, rng: np.random.Generator) -> int:
        """One of the (K,) `free` regions.

        The first questions, and then every few, go to what is common and unlike anything asked so far, which is how
        classes are discovered. The rest are shared out among the predicted classes, and go to their least sure regions.
        """
        candidates = self._sample(free, rng)
        known = np.count_nonzero(self._counts) >= 2 or self.pool.prior is not None
        if not known or self._asked < _FIRST_LOOKS or self._asked % _EXPLORE_EVERY == 0:
            return self._least_covered(candidates[:_EXPLORED])
        scores, novelty = self._scores(candidates)
        sizes, predicted = self.pool.sizes[candidates], scores.argmax(axis=1)
        worth = np.exp(-margins(scores) / _MARGIN_SCALE) * sizes**_SIZE_POWER * novelty
        if len(self._skipped):
            features = self.pool.descriptors.features
            to_skipped = distances(features[candidates], features[self._skipped]).min(axis=1)
            worth *= np.minimum(1, to_skipped / novelty.clip(min=1e-6)) ** 4
        # A class's budget grows slowly with its share. One whose regions are all certain gives way to the others.
        shares, best = np.bincount(predicted, np.sqrt(sizes), self._classes), np.zeros(self._classes)
        np.maximum.at(best, predicted, worth)
        due = shares**_SHARE_POWER / (self._counts + 1) * np.sqrt(best)
        return int(candidates[np.where(predicted == due.argmax(), worth, -1).argmax()])

    def _sample(self, free: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Some regions, in random order, drawn by the root of their size."""
        keys = rng.standard_exponential(len(free), np.float32) / np.sqrt(self.pool.sizes[free], dtype=np.float32)
        drawn = np.argpartition(keys, min(_CANDIDATES, len(keys)) - 1)[:_CANDIDATES]
        return free[drawn[keys[drawn].argsort()]]

    def _least_covered(self, candidates: np.ndarray) -> int:
        """The one that would most shorten the way from the others to their nearest example."""
        features = self.pool.descriptors.features
        between = distances(features[candidates], features[candidates])
        gaps = distances(features[candidates], features[self._seen]).min(axis=1, initial=between.max())
        gains = (gaps**2 - between**2).clip(min=0) @ np.sqrt(self.pool.sizes[candidates])
        return int(candidates[gains.argmax()])

    def _prior(self, regions: np.ndarray) -> np.ndarray | float:
        return 0.0 if self.pool.prior is None else self.pool.prior[regions]

    def _scores(self, regions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        scores, novelty = self._classifier(self.pool.descriptors[regions])
        return scores + self._prior(regions), novelty
