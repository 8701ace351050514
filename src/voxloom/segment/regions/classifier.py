"""Kernel ridge regression from some labelled regions to all the others. It fits in milliseconds."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg
from scipy.spatial.distance import cdist

_LENGTH = 2.0
"""Of the Laplace kernel, in standard deviations of each feature."""
_RIDGE = 0.01
_LOCAL_WEIGHT, _LOCAL_REACH = 0.3, 20.0
"""Regions that are alike count for more within so many region widths, in their own scan or one with a known pose."""
_CHUNK = 2**21


@dataclass(frozen=True)
class Descriptors:
    """Regions of any number of scans, one in each row."""

    features: np.ndarray
    """(R, F) float32."""
    places: np.ndarray
    """(R, 3) in region widths."""
    frames: np.ndarray
    """(R,) equal for places that can be compared."""

    def __len__(self) -> int:
        return len(self.frames)

    def __getitem__(self, rows: np.ndarray | slice) -> "Descriptors":
        return Descriptors(self.features[rows], self.places[rows], self.frames[rows])

    @staticmethod
    def join(parts: Sequence["Descriptors"]) -> "Descriptors":
        return Descriptors(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))


@dataclass(frozen=True)
class Scaling:
    """It makes features comparable. One that is missing gets the mean, and one that never varies is dropped."""

    mean: np.ndarray
    gain: np.ndarray

    @staticmethod
    def fit(features: np.ndarray) -> "Scaling":
        values = np.ma.masked_invalid(features[:: len(features) // 20_000 + 1].astype(np.float64))
        mean, std = np.ma.filled(values.mean(axis=0), 0.0), np.ma.filled(values.std(axis=0), 0.0)
        varies = std > 1e-4
        return Scaling(mean.astype(np.float32), (varies / std.clip(min=1e-4)).astype(np.float32))

    def __call__(self, regions: Descriptors) -> Descriptors:
        standard = np.nan_to_num((regions.features - self.mean) * self.gain, copy=False).clip(-4, 4)
        standard /= np.float32(np.sqrt(np.count_nonzero(self.gain) or 1))
        return Descriptors(standard, regions.places, regions.frames)


def distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(A, B) between the rows of (A, F) and (B, F) scaled features."""
    squared = first @ (-2 * second.T)
    squared += np.einsum("ij,ij->i", first, first)[:, None]
    squared += np.einsum("ij,ij->i", second, second)
    return np.sqrt(np.maximum(squared, 0, out=squared), out=squared)


class RegionClassifier:
    """Learns (E, C) `targets`, such as each class's share, from `examples` with scaled features and (E,) `weights`."""

    def __init__(self, examples: Descriptors, targets: np.ndarray, weights: np.ndarray) -> None:
        self.examples = examples
        gram = self._kernel(examples)[0]
        gram[np.diag_indices_from(gram)] = 1 + _LOCAL_WEIGHT + _RIDGE / weights
        # Not Cholesky's, which rounding can break where many examples are nearly the same.
        factors = linalg.lu_factor(gram.T, overwrite_a=True, check_finite=False)
        self._coefficients = linalg.lu_solve(factors, targets.astype(np.float32), check_finite=False)

    def __call__(self, regions: Descriptors) -> tuple[np.ndarray, np.ndarray]:
        """(R, C) estimates of the targets, and the (R,) distance from each region's features to an example's."""
        scores = np.zeros((len(regions), self._coefficients.shape[1]), np.float32)
        novelty, step = np.ones(len(regions), np.float32), _CHUNK // max(1, len(self.examples))
        for start in range(0, len(regions) if len(self.examples) else 0, step):
            kernel, novelty[start : start + step] = self._kernel(regions[start : start + step])
            scores[start : start + step] = kernel @ self._coefficients
        return scores, novelty

    def _kernel(self, regions: Descriptors) -> tuple[np.ndarray, np.ndarray]:
        kernel = distances(regions.features, self.examples.features)
        novelty = kernel.min(axis=1, initial=np.inf)
        np.exp(np.multiply(kernel, np.float32(-1 / _LENGTH), out=kernel), out=kernel)
        for frame in np.intersect1d(regions.frames, self.examples.frames):
            ours, theirs = np.flatnonzero(regions.frames == frame), np.flatnonzero(self.examples.frames == frame)
            squared = cdist(regions.places[ours], self.examples.places[theirs], "sqeuclidean")
            rows, columns = np.nonzero(squared < _LOCAL_REACH**2)
            nearness = (1 - np.sqrt(squared[rows, columns]) / _LOCAL_REACH) ** 2
            pairs = ours[rows], theirs[columns]
            kernel[pairs] += _LOCAL_WEIGHT * nearness * np.square(np.square(kernel[pairs]))
        return kernel, novelty


def balanced_sample(classes: np.ndarray, most: int) -> np.ndarray:
    """The rows of at most so many of (E,) examples, in order. Rare classes keep all of theirs."""
    order = np.random.default_rng(0).permutation(len(classes))
    order = order[np.argsort(classes[order], kind="stable")]
    place_in_class = np.arange(len(order)) - np.searchsorted(classes[order], classes[order])
    return np.sort(order[np.argsort(place_in_class, kind="stable")[:most]])


def margins(scores: np.ndarray) -> np.ndarray:
    """(R,) by how much the best of (R, C) scores leads the next, or zero."""
    ordered = np.sort(np.pad(scores, ((0, 0), (2, 0))), axis=1)
    return ordered[:, -1] - ordered[:, -2]
