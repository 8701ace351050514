"""What an invariant SARNet is told about a cloud: the shape and the height of its points, and never their position."""

from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from voxloom.geometry.poses import upright
from voxloom.ops.spatial import Tree, fit_planes
from voxloom.register.classical.surface import downsample, thinned

CUES = 6
HALF_SIDE = 64.0
"""Metres from a cloud's middle to the border of its bird's-eye grids. Points beyond fall in the border's cells."""
_FARTHEST = 1000.0
"""Stray points are drawn in to so many metres."""
_SHARE = 4
"""One in so many points is described and labelled."""
_NEIGHBOURS = 10
_GROUND_CELL, _ON_THE_GROUND, _GROUND_WEIGHT = 2.0, 0.4, 0.2
_LEVELLING_WIDTHS = (4.0, 2.0, 1.0, 0.5, 0.3, 0.3)
"""Metres from the plane at which a point's weight halves, in each round of the fit."""


class Described(NamedTuple):
    """Each of B clouds of N points, of which M are described."""

    plan: Tensor
    """(B, N, 2) metres along the ground, from an arbitrary origin and heading."""
    heights: Tensor
    """(B, N) metres above the ground nearby."""
    rows: Tensor
    """(B, M) the described points, in random order. Those on the ground are chosen less often."""
    cues: Tensor
    """(B, M, CUES) their heights, slopes and principal deviations."""


def describe_points(xyz: Tensor) -> Described:
    """Describe (B, N, 3) streets in metres, whose points are in random order. z must be nearer up than down."""
    clouds = [_describe(cloud) for cloud in xyz.detach().cpu().double().numpy()]
    return Described(*(torch.from_numpy(np.stack(each)).to(xyz.device) for each in zip(*clouds, strict=True)))


def _describe(xyz: np.ndarray) -> tuple[np.ndarray, ...]:
    level = _levelled(xyz).clip(-_FARTHEST, _FARTHEST)
    heights = level[:, 2] - _ground(level)

    # A sparse cloud was filled up with copies, which are no neighbours and are chosen last.
    distinct = downsample(level, 0.01)[1]
    weights = np.full(len(xyz), 1e-9)
    weights[distinct] = np.where(heights[distinct] < _ON_THE_GROUND, _GROUND_WEIGHT, 1.0)
    rows = np.sort(np.argsort(np.arange(1, len(xyz) + 1) / weights)[: len(xyz) // _SHARE])

    points = level[distinct]
    neighbours = Tree(points).query(level[rows], _NEIGHBOURS)[1]
    normals, variances = fit_planes(points, neighbours)
    rise = np.where(neighbours >= 0, points[neighbours, 2], level[rows, 2:]).std(axis=1)
    cues = np.c_[np.log1p(heights[rows]), np.abs(normals[:, 2]), np.log(np.sqrt(variances) + 0.05), rise]
    return level[:, :2].astype(np.float32), heights.astype(np.float32), rows, cues.astype(np.float32)


def _levelled(xyz: np.ndarray) -> np.ndarray:
    """The points about their median, turned so that the plane which most of them lie near is level."""
    xyz = xyz - np.median(thinned(xyz, 500), axis=0)
    sample = thinned(xyz, 2000)
    sample = sample[np.linalg.norm(sample, axis=1) <= max(HALF_SIDE, np.linalg.norm(sample, axis=1).min())]
    weights = np.ones(len(sample))
    for width in _LEVELLING_WIDTHS:
        offsets = sample - weights @ sample / weights.sum()
        up = np.linalg.eigh((offsets.T * weights) @ offsets)[1][:, 0]
        up = up if up[2] >= 0 else -up
        heights = offsets @ up
        weights = 1 / (1 + ((heights - np.quantile(heights, 0.2)) / width) ** 2)
    return xyz @ upright(up).T


def _ground(level: np.ndarray) -> np.ndarray:
    """(N,) the height of the lowest point within a few metres of each."""
    side = int(2 * HALF_SIDE / _GROUND_CELL)
    cells = ((level[:, :2] + HALF_SIDE) / _GROUND_CELL).clip(0, side - 1).astype(int) @ [side, 1]
    lowest = np.full(side * side, np.inf)
    np.minimum.at(lowest, cells, level[:, 2])
    return ndimage.minimum_filter(lowest.reshape(side, side), 3).ravel()[cells]
