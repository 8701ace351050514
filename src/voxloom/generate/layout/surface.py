"""The geometry of a generated figure: depth and normal maps, and its mesh."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from voxloom.errors import NoResultError
from voxloom.generate.layout.framing import DISTANCE, MARGIN
from voxloom.generate.layout.rendering import Figures, render
from voxloom.generate.model import LayoutModel
from voxloom.geometry.mesh import Mesh

_SAMPLES_ACROSS_THE_BOX = 24
_MESH_CELLS = 96
_POINTS_AT_ONCE = 2**15


@torch.no_grad()
def depth_maps(model: LayoutModel, figures: Figures) -> Tensor:
    """(B, H, W) depths along the camera's axis; 0 on the background."""
    network, framing = model.network, model.network.framing
    refinement = math.ceil(_SAMPLES_ACROSS_THE_BOX * framing.spacing / (2 * max(framing.box)))
    stride = math.ceil(max(model.frame) / 128)
    maps = []
    for index in range(len(figures)):
        one = figures[[index]].to(network.device)
        depth = render(network.field, one, stride=stride, refinement=refinement, features=False).depth[:, None]
        total, known = functional.interpolate(
            torch.cat([depth, (depth > 0).float()]), scale_factor=float(stride), mode="bilinear"
        )
        maps.append((total / known.clamp(min=1e-6))[0, : model.frame[0], : model.frame[1]].cpu())
    return torch.stack(maps) * (model.labels(figures) > 0)


def normal_maps(depth: Tensor, pixel: float) -> Tensor:
    """(B, 3, H, W) unit normals of (B, H, W) depths, with x right, y up and z towards the camera; 0 without depth."""
    depth = depth.where(depth > 0, math.nan)
    slopes = []
    for axis in (2, 1):
        gap = torch.full_like(depth.narrow(axis, 0, 1), math.nan)
        sides = torch.stack([depth.diff(dim=axis, prepend=gap), depth.diff(dim=axis, append=gap)])
        slopes.append(sides.nanmean(dim=0).nan_to_num())
    return functional.normalize(torch.stack([slopes[0], -slopes[1], depth * pixel], dim=1)).nan_to_num()


@torch.no_grad()
def figure_mesh(model: LayoutModel, figure: Figures) -> Mesh:
    """The closed surface of one figure's density, unturned, with z up and its front towards +x."""
    from voxloom.ops.isosurface import marching_cubes  # It loads numba, which nothing else here needs.

    field, framing, figure = model.network.field, model.network.framing, figure.to(model.network.device)
    half = torch.tensor(framing.box) * MARGIN
    counts = (half / half.max() * _MESH_CELLS).ceil().long().clamp(min=2)
    points = torch.cartesian_prod(*(torch.linspace(-MARGIN, MARGIN, int(count)) for count in counts)).to(figure.pose)
    chunks = points.split(_POINTS_AT_ONCE)
    codes = figure.pose, figure.garment
    density = torch.cat([field.shape(part, part.new_zeros(len(part)).long(), *codes)[0] for part in chunks])
    density *= field.holds(points)
    # The density at which a limb, three rays thick, hides half of what is behind it.
    level = math.log(2) / (3 * framing.pixel * framing.stride * DISTANCE)
    volume = functional.pad(density.view(*counts.tolist()).cpu(), (1,) * 6)
    vertices, faces = marching_cubes(-(volume / level + 1e-3).log(), 0.0)
    if not len(faces):
        raise NoResultError("The field is nowhere dense enough to have a surface. Train the layout model for longer.")
    return Mesh((2 * (vertices - 1) / (counts - 1) - 1) * half * figure.view.scale.cpu(), faces)
