"""Scoring a layout model that trained on simulated mannequins against their true 3D, which training never saw.

A generated figure is nobody in particular, so the average figure is compared with the average mannequin, all round.
"""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from voxloom.datasets.simulated import mannequins
from voxloom.generate.layout.framing import DISTANCE
from voxloom.generate.layout.rendering import Figures
from voxloom.generate.layout.surface import depth_maps
from voxloom.generate.model import LayoutModel
from voxloom.metrics.layouts import silhouette_scores

_MOST_FIGURES = 32
_TURNS = 8
_QUARTER = _TURNS // 4


def true_scores(model: LayoutModel, figures: Figures) -> dict[str, float]:
    """How far the figures' turn (degrees), relief (metres) and outline from the side are from unseen mannequins'."""
    figures = figures[:_MOST_FIGURES]
    level = replace(figures, view=replace(figures.view, elevation=torch.zeros_like(figures.view.elevation)))
    bodies = [mannequins.mannequin(mannequins.UNSEEN_SEED + index) for index in range(len(figures))]
    turns = [2 * math.pi * index / _TURNS for index in range(_TURNS)]
    true_labels, true_depths = zip(*(_seen(model, bodies, turn) for turn in turns), strict=True)
    labels = [model.labels(level.turned(turn)) for turn in turns]
    ours, theirs = (_changes_with_turn(maps, len(model.parts)) for maps in (labels, list(true_labels)))
    apart = torch.tensor(turns) - torch.tensor(turns)[torch.cdist(ours, theirs).argmin(dim=1)]
    metres = mannequins.VIEW_HEIGHT / (model.frame[0] * model.network.framing.pixel * DISTANCE)
    reliefs = [
        _relief(metres * depth_maps(model, level.turned(turns[i]))) - _relief(true_depths[i])
        for i in range(0, _TURNS, _QUARTER)
    ]
    sides = [silhouette_scores(labels[i], true_labels[i])[0] for i in (_QUARTER, 3 * _QUARTER)]
    return {
        "true_turn_error": math.degrees(apart.cos().acos().mean()),
        "true_depth_error": float(torch.stack(reliefs).abs().nanmean()),
        "true_side_iou": sum(sides) / len(sides),
    }


def _seen(model: LayoutModel, bodies: list[mannequins.Mannequin], turn: float) -> tuple[Tensor, Tensor]:
    """(N, H, W) class indices and depths of turned mannequins, for which the camera orbits the other way."""
    camera = mannequins.orbit_camera(-turn, 0.0, model.frame[0])
    views = [mannequins.render(body, camera) for body in bodies]
    labels = np.stack([model.parts.index(view.labels, "A mannequin") for view in views])
    return torch.from_numpy(labels), torch.from_numpy(np.stack([view.depth for view in views])).float()


def _changes_with_turn(labels: list[Tensor], classes: int) -> Tensor:
    """For each turn's (N, H, W) maps, a row: how their mean differs from that of all turns."""
    means = torch.stack([functional.one_hot(maps, classes).float().mean(dim=0).flatten() for maps in labels])
    return means - means.mean(dim=0)


def _relief(depths: Tensor) -> Tensor:
    """The mean of (N, H, W) depths, less its median; NaN where under half of them see a figure."""
    mean = depths.where(depths > 0, math.nan).nanmean(dim=0).where((depths > 0).float().mean(dim=0) >= 0.5, math.nan)
    return mean - mean.nanmedian()
