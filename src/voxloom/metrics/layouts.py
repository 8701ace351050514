"""Scores of part-label maps. Maps are (N, H, W) class indices, with 0 for the background."""

import math

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from voxloom.geometry.camera import Camera

_COMPARED_PIXELS = 64


def silhouette_scores(generated: Tensor, real: Tensor) -> tuple[float, float]:
    """The soft IoU of the two mean silhouettes, and the ratio of their summed per-pixel variances."""
    ours, theirs = ((maps > 0).float().mean(dim=0) for maps in (generated, real))
    iou = torch.minimum(ours, theirs).sum() / torch.maximum(ours, theirs).sum()
    variances = [(maps > 0).float().var(dim=0).sum() if len(maps) > 1 else math.nan for maps in (generated, real)]
    return float(iou), float(variances[0] / variances[1])


def area_shares(maps: Tensor, classes: int) -> Tensor:
    """(classes - 1,) each part's share of the foreground."""
    counts = torch.bincount(maps.flatten(), minlength=classes)[1:]
    return counts / counts.sum().clamp(min=1)


def connected_share(maps: Tensor, least: float = 0.95) -> float:
    """The share of maps in which one piece, joined by edges or corners, holds at least so much of the foreground."""
    pieces = (np.bincount(ndimage.label(mask, np.ones((3, 3)))[0].ravel())[1:] for mask in (maps > 0).numpy())
    return float(np.mean([len(sizes) > 0 and sizes.max() >= least * sizes.sum() for sizes in pieces]))


def change_scores(before: Tensor, after: Tensor) -> tuple[float, float]:
    """For paired maps: the IoU of their silhouettes, and the share of their common pixels that changed class."""
    both, either = (before > 0) & (after > 0), (before > 0) | (after > 0)
    return float(both.sum() / either.sum()), float((both & (before != after)).sum() / both.sum())


def mean_width(maps: Tensor) -> float:
    """The mean number of columns that a figure covers."""
    return float((maps > 0).any(dim=1).sum(dim=1).float().mean())


def nearest_distance(queries: Tensor, maps: Tensor) -> float:
    """The share of pixels in which a query differs from the map most like it, averaged over the queries."""
    step = math.ceil(max(maps.shape[1:]) / _COMPARED_PIXELS)
    queries, maps = (labels[:, ::step, ::step].flatten(1) for labels in (queries, maps))
    same = torch.zeros(len(queries), len(maps))
    for label in queries.unique():
        same += (queries == label).float() @ (maps == label).float().T
    return float(1 - same.amax(dim=1).mean() / maps.shape[1])


def carried_agreement(labels: Tensor, depth: Tensor, camera: Camera, other: Tensor, other_camera: Camera) -> float:
    """The share of a figure's pixels whose label, carried by their depth into another view, is the label there.

    All images are (H, W). Pixels that have no depth, leave the other view or are hidden in it count against it.
    """
    if not (labels > 0).any():
        return 0.0
    depth = depth * (labels > 0)
    found, _, seen = other_camera.look_up(other, camera.unproject(depth))
    return float((seen & (found == labels[depth > 0])).sum() / (labels > 0).sum())
