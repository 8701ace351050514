"""Animations: each varies one control of one figure, and gives a figure or a code for every frame."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from voxloom.generate.layout.rendering import Figures
from voxloom.generate.model import LayoutModel

_FRAMES = 32
_SWEPT_ELEVATION = math.radians(10)
_SWEPT_OFFSETS = {"x": 0.2, "y": 0.06, "z": 0.04}


def turntable(model: LayoutModel, figure: Figures, frames: int | None = None) -> Figures:
    """A full turn in 64 frames; or, if training saw a limited range, its middle 80% in 32."""
    reach = model.network.framing.turn
    if reach >= math.pi - 1e-6:
        turns = torch.linspace(0, 2 * math.pi, (frames or 2 * _FRAMES) + 1)[:-1]
    else:
        turns = torch.linspace(-0.8 * reach, 0.8 * reach, frames or _FRAMES)
    return figure[[0] * len(turns)].turned(turns)


def sweep(figure: Figures, control: str, frames: int | None = None, span: tuple[float, float] | None = None) -> Figures:
    """The camera's `elevation` over a span of radians, or the figure's offset along `x`, `y` or `z`."""
    usual = (0.0, _SWEPT_ELEVATION) if control == "elevation" else (-_SWEPT_OFFSETS[control], _SWEPT_OFFSETS[control])
    values = torch.linspace(*(span or usual), frames or _FRAMES).to(figure.pose)
    figures = figure[[0] * len(values)]
    if control == "elevation":
        return replace(figures, view=replace(figures.view, elevation=values))
    offsets = values[:, None] * torch.eye(3).to(values)["xyz".index(control)]
    return replace(figures, view=replace(figures.view, translation=figures.view.translation + offsets))


def morph(figure: Figures, other: Figures, code: str, frames: int | None = None) -> Figures:
    """One figure, whose `pose` or `garment` code turns into another's."""
    codes = slerp(getattr(figure, code)[0], getattr(other, code)[0], frames)
    return replace(figure[[0] * len(codes)], **{code: codes})  # type: ignore[arg-type]


def slerp(first: Tensor, second: Tensor, frames: int | None = None) -> Tensor:
    """(frames, D) codes along the arc from one (D,) code to another, which stay as long as the prior's."""
    share = torch.linspace(0, 1, frames or _FRAMES).to(first)[:, None]
    angle = torch.cosine_similarity(first, second, dim=0).clamp(-1, 1).acos()
    if angle.sin() < 1e-3:
        return torch.lerp(first, second, share)
    return (((1 - share) * angle).sin() * first + (share * angle).sin() * second) / angle.sin()
