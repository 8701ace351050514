"""Scoring a map against a simulated drive."""

from collections.abc import Mapping

import numpy as np
import torch

from voxloom.datasets.simulated.drive import Sweep
from voxloom.geometry.rigid import move
from voxloom.mapping.pipeline import Map
from voxloom.metrics.confusion import class_metrics, confusion_matrix
from voxloom.ops.spatial import Tree
from voxloom.segment.prediction.segmenter import Segmenter


def trajectory_error(poses: np.ndarray, truth: np.ndarray) -> float:
    """The root mean square distance between positions. Both start at the first scan, and are not aligned further."""
    return float(np.sqrt(np.square(poses[:, :3, 3] - truth[:, :3, 3]).sum(axis=1).mean()))


def label_scores(found: Map, model: Segmenter, sweeps: Mapping[int, Sweep]) -> tuple[float, float]:
    """The mean IoU of single-scan labels and of the map's, on the same points: all that stood still in some sweeps."""
    names, tree = model.classes.names, Tree(found.cloud.xyz)
    single, voted = torch.zeros(2, len(names), len(names) + 1, dtype=torch.int64)
    for index, sweep in sweeps.items():
        still, cloud = ~sweep.moving, sweep.scan.cloud
        nearest = tree.query(move(found.poses[index], cloud.xyz[still]))[1][:, 0]
        truth = torch.from_numpy(sweep.scan.labels[still])
        single += confusion_matrix(truth, torch.from_numpy(model.predict(cloud)[still]), len(names))
        voted += confusion_matrix(truth, torch.from_numpy(found.cloud.fields["prediction"][nearest]), len(names))
    return class_metrics(single, names)["miou"], class_metrics(voted, names)["miou"]
