"""What a run's report shows of a field."""

import numpy as np
import torch

from voxloom.report.sections import Scene, Section, Text, mesh_layer
from voxloom.shape.extraction import extract
from voxloom.shape.model import CubeField
from voxloom.shape.placement import Placement
from voxloom.shape.render import Axis
from voxloom.shape.solid import Solid

_RESOLUTION = 160


def slices(field: CubeField, size: int = 192) -> np.ndarray:
    """The three central planes of the cube: blue inside, orange outside, with contour bands and a dark zero line."""
    line = torch.linspace(-1, 1, size)
    down, across = torch.cartesian_prod(-line, line).T
    planes = [(across, down, 0 * down), (across, 0 * down, down), (0 * down, down, across)]
    values = torch.cat([field(torch.stack(plane, dim=1)).view(size, size, 1) for plane in planes], dim=1)
    colors = torch.where(values < 0, torch.tensor([90, 160, 240]), torch.tensor([240, 170, 90]))
    return (colors * (0.85 + 0.15 * torch.cos(100 * values)) * (values.abs() * size / 2).clamp(max=1)).byte().numpy()


def surface_section(
    title: str, field: CubeField, placement: Placement, truth: Solid | None = None, up: Axis = "y"
) -> Section:
    """A field's surface in 3D, coloured by its distance to the true one if that is given."""
    surface = extract(field, _RESOLUTION)
    if not len(surface.faces):
        return Text(title, "The field has no inside, so there is no surface to show.")
    errors = None if truth is None else truth.distance(torch.from_numpy(surface.xyz)).abs().numpy() * placement.scale
    layer = mesh_layer("surface", placement.mesh_from_cube(surface), values=errors)
    caption = f"Extracted at resolution {_RESOLUTION}. `voxloom shape mesh` gives a finer mesh."
    upward = float(up == "x"), float(up == "y"), float(up == "z")
    return Scene(title, [layer], value_name="distance to the mesh", up=upward, caption=caption)
