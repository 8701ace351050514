"""Comparing two surfaces through points drawn on them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from voxloom.geometry.arrays import as_array, as_columns
from voxloom.ops.spatial import Tree


@dataclass(frozen=True)
class Matches:
    """Each point's nearest neighbour in the other set. Distances are infinite where that set is empty."""

    to_truth: np.ndarray
    """(P,) float64 distances from the predicted points."""
    to_predicted: np.ndarray
    """(T,) float64 distances from the true points."""
    nearest_truth: np.ndarray
    """(P,) indices of true points."""
    nearest_predicted: np.ndarray
    """(T,) indices of predicted points."""

    def metrics(self, threshold: float) -> dict[str, float]:
        """Scores in the points' units, and shares of the points that lie within `threshold` of the other set.

        `accuracy` is the mean distance from prediction to truth, and `completeness` the reverse. `chamfer` is the sum
        of the two mean squared distances, and `chamfer_l1` is the mean of accuracy and completeness.
        """
        both = self.to_truth, self.to_predicted
        accuracy, completeness = map(_mean, both)
        precision, recall = (int((distances <= threshold).sum()) / max(1, len(distances)) for distances in both)
        return {
            "accuracy": accuracy,
            "completeness": completeness,
            "chamfer": sum(_mean(distances**2) for distances in both),
            "chamfer_l1": (accuracy + completeness) / 2,
            "precision": precision,
            "recall": recall,
            "f_score": 2 * precision * recall / (precision + recall) if precision + recall else 0.0,
        }

    def normal_consistency(self, predicted_normals: Any, true_normals: Any) -> float:
        """The mean of |n . n'| between neighbours, over both directions, from (P, 3) and (T, 3) unit normals."""
        ours, theirs = as_array(predicted_normals), as_array(true_normals)
        pairs = (ours, theirs[self.nearest_truth]), (theirs, ours[self.nearest_predicted])
        return sum(_mean(np.abs((first * second).sum(axis=1))) for first, second in pairs) / 2


def match_points(predicted: Any, truth: Any) -> Matches:
    """Nearest neighbours between (P, 3) and (T, 3) finite points of one frame and unit, in both directions."""
    ours, theirs = (as_columns(points, 3, np.float64, "points") for points in (predicted, truth))
    to_truth, nearest_truth = nearest_points(theirs, ours)
    to_predicted, nearest_predicted = nearest_points(ours, theirs)
    return Matches(to_truth, to_predicted, nearest_truth, nearest_predicted)


def nearest_points(points: np.ndarray, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(Q,) distances to the nearest of (N, 3) points, however far, and (Q,) its rows."""
    distances, rows = Tree(points).query(queries)
    return distances[:, 0], rows[:, 0]


def _mean(values: np.ndarray) -> float:
    return float(values.mean()) if len(values) else np.nan
