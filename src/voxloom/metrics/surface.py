"""Comparing two surfaces through points drawn on them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy.spatial import cKDTree
from torch import Tensor

from voxloom.geometry.tensors import as_rows


@dataclass(frozen=True)
class Matches:
    """Each point's nearest neighbour in the other set. Distances are infinite where that set is empty."""

    to_truth: Tensor
    """(P,) float64 distances from the predicted points."""
    to_predicted: Tensor
    """(T,) float64 distances from the true points."""
    nearest_truth: Tensor
    """(P,) indices of true points."""
    nearest_predicted: Tensor
    """(T,) indices of predicted points."""

    def metrics(self, threshold: float) -> dict[str, float]:
        """Scores in the points' units, and shares of the points that lie within `threshold` of the other set.

        `accuracy` is the mean distance from prediction to truth, and `completeness` the reverse. `chamfer` is the sum
        of the two mean squared distances, and `chamfer_l1` is the mean of accuracy and completeness.
        """
        both = self.to_truth, self.to_predicted
        accuracy, completeness = (float(each.mean()) for each in both)
        precision, recall = (int((each <= threshold).sum()) / max(1, len(each)) for each in both)
        return {
            "accuracy": accuracy,
            "completeness": completeness,
            "chamfer": sum(float(each.square().mean()) for each in both),
            "chamfer_l1": (accuracy + completeness) / 2,
            "precision": precision,
            "recall": recall,
            "f_score": 2 * precision * recall / (precision + recall) if precision + recall else 0.0,
        }

    def normal_consistency(self, predicted_normals: Tensor, true_normals: Tensor) -> float:
        """The mean of |n . n'| between neighbours, averaged over both directions. Normals have unit length."""
        forth = (predicted_normals * true_normals[self.nearest_truth]).sum(dim=1).abs().mean()
        back = (true_normals * predicted_normals[self.nearest_predicted]).sum(dim=1).abs().mean()
        return float(forth + back) / 2


def match_points(predicted: Any, truth: Any) -> Matches:
    """Nearest neighbours between (P, 3) and (T, 3) points, in both directions."""
    ours, theirs = (as_rows(each, 3, torch.float64, "points").detach().cpu().numpy() for each in (predicted, truth))
    (to_truth, nearest_truth), (to_predicted, nearest_predicted) = (
        nearest_points(theirs, ours),
        nearest_points(ours, theirs),
    )
    return Matches(to_truth, to_predicted, nearest_truth, nearest_predicted)


def surface_metrics(predicted: Any, truth: Any, threshold: float) -> dict[str, float]:
    """`Matches.metrics` of two point sets: accuracy, completeness, Chamfer distance, precision, recall and F-score."""
    return match_points(predicted, truth).metrics(threshold)


def nearest_points(points: np.ndarray, queries: np.ndarray) -> tuple[Tensor, Tensor]:
    """(Q,) distances to the nearest point, however far, and its rows."""
    tree = cKDTree(points, balanced_tree=False, compact_nodes=False)
    distances, indices = tree.query(queries, workers=torch.get_num_threads())
    return torch.from_numpy(distances), torch.from_numpy(indices.astype(np.int64))
