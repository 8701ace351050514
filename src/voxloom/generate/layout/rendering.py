"""Volume rendering of the field. Density is zero outside the box, so only the samples inside it are evaluated."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from voxloom.config import require
from voxloom.generate.layout.field import Field
from voxloom.generate.layout.framing import MARGIN, Rows, Viewpoint, unturn
from voxloom.geometry.tensors import as_tensor

_FAINTEST = 0.005
"""A solid field's density is never quite zero, so its samples with less weight than this get no features."""


@dataclass(frozen=True)
class Figures(Rows):
    """All that decides some layouts."""

    pose: Tensor
    """(B, pose_size)."""
    garment: Tensor
    """(B, garment_size), followed by the outfit in a model that has a wardrobe."""
    view: Viewpoint

    def turned(self, turn: Any) -> "Figures":
        """The same figures at one angle, or at (B,) angles: radians anticlockwise from above, with 0 facing us."""
        turn = as_tensor(turn).to(self.view.turn)
        require(
            turn.shape in ((), self.view.turn.shape),
            f"{len(self)} figures need one angle or {len(self)}, not the shape {tuple(turn.shape)}.",
        )
        return replace(self, view=replace(self.view, turn=turn.expand(len(self))))


@dataclass(frozen=True)
class Rendering:
    features: Tensor
    """(B, C, h, w); without channels if only the geometry was asked for."""
    thickness: Tensor
    """(B, h, w) integrals of density along the rays."""
    depth: Tensor
    """(B, h, w) mean depths of what the rays meet; 0 where they meet nothing."""


def render(
    field: Field,
    figures: Figures,
    *,
    stride: int | None = None,
    refinement: int = 1,
    features: bool = True,
    whole_rays: bool = False,
) -> Rendering:
    """Render a field. In training mode, depths are jittered.

    Args:
        field: The field, with its framing.
        figures: Codes and views.
        stride: Pixels between rays, if not the framing's.
        refinement: How many times closer than usual the samples lie along a ray.
        features: False gives the geometry alone.
        whole_rays: Evaluate every sample, as the published code does. The result is the same, and slower.
    """
    view = figures.view
    eye, rays = field.framing.rays(view, stride or field.framing.stride)
    depths = _depths(field, view, eye, rays.shape[:3], refinement)
    half_sizes = view.scale[:, None] * field.box
    origins = unturn(eye - view.translation, view.turn) / half_sizes
    directions = unturn(rays, view.turn) / half_sizes[:, None, None]

    # Pack the samples that may have density, as rows in the box's coordinates.
    in_box = _inside(origins.detach(), directions.detach(), depths.detach()).flatten()
    sample = (in_box | whole_rays).nonzero()[:, 0]
    ray = sample // depths.shape[3]
    owner, along = ray // (rays.shape[1] * rays.shape[2]), directions.flatten(0, 2).index_select(0, ray)
    points = origins.index_select(0, owner) + depths.flatten().index_select(0, sample)[:, None] * along
    if field.solid and not whole_rays:
        sample, ray, owner, along, points = _rows_where(field.holds(points), sample, ray, owner, along, points)
    density, hidden = field.shape(points, owner, figures.pose, figures.garment)
    if whole_rays:
        density = density * (field.holds(points) & in_box)

    # A sample's weight is its opacity times the transmittance before it (Mildenhall et al., 2020, equation 3).
    intervals = depths.diff(dim=3, append=depths[..., -1:]) * rays.norm(dim=3, keepdim=True)
    optical_depth = density.new_zeros(depths.numel()).index_copy(0, sample, density).view(depths.shape) * intervals
    accumulated = optical_depth.cumsum(dim=3)
    weights = -torch.expm1(-optical_depth) * (optical_depth - accumulated).exp()

    pixels = weights.new_zeros(rays.shape[:3].numel(), field.settings.features if features else 0)
    if features:
        shares = weights.flatten().index_select(0, sample)
        visible = shares > (_FAINTEST if field.solid else 0)
        packed = ray, shares * visible, points, hidden, along, owner
        ray, shares, points, hidden, along, owner = _rows_where(visible | whole_rays, *packed)
        pixels = pixels.index_add(
            0, ray, field.describe(points, hidden, along, owner, figures.garment) * shares[:, None]
        )
    depth = (weights * depths).sum(dim=3) / weights.sum(dim=3).clamp(min=1e-20)
    return Rendering(pixels.unflatten(0, rays.shape[:3]).permute(0, 3, 1, 2), accumulated[..., -1], depth)


def _rows_where(mask: Tensor, *columns: Tensor) -> list[Tensor]:
    rows = mask.nonzero()[:, 0]
    return [column.index_select(0, rows) for column in columns]


def _depths(field: Field, view: Viewpoint, eye: Tensor, rays: torch.Size, refinement: int) -> Tensor:
    """(B, h, w, samples). The range follows the box as it moves towards the camera or away."""
    framing = field.framing
    steps = torch.arange((framing.samples - 1) * refinement + 1, device=eye.device).expand(*rays, -1)
    places = steps + torch.rand(steps.shape, device=eye.device) - 0.5 if field.training else steps
    nearer = (view.translation * eye).sum(dim=1) / eye.norm(dim=1)
    return framing.depths[0] + places * (framing.spacing / refinement) - nearer[:, None, None, None]


def _inside(starts: Tensor, directions: Tensor, depths: Tensor) -> Tensor:
    """Which samples lie between their ray's entry into the box and its exit."""
    slopes = 1 / directions.where(directions != 0, 1e-20)
    first, second = ((wall - starts[:, None, None]) * slopes for wall in (-MARGIN, MARGIN))
    entry, leaving = torch.minimum(first, second).amax(dim=3), torch.maximum(first, second).amin(dim=3)
    return (depths >= entry[..., None]) & (depths <= leaving[..., None])
