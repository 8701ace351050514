"""What is shown of a field: in a run's report, and by `shape mesh` and `shape render`."""

import numpy as np
import torch

from voxloom.config import require
from voxloom.geometry.mesh import Mesh
from voxloom.report.sections import Scene, Section, Text, mesh_layer
from voxloom.shape.derivatives import Method
from voxloom.shape.extraction import extract
from voxloom.shape.model import CubeField, Field
from voxloom.shape.placement import Placement
from voxloom.shape.render import Axis, RenderSettings, contact_sheet, field_subject, mesh_subject
from voxloom.shape.solid import Solid, as_solid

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
    surface = field.trimmed(extract(field, _RESOLUTION))
    if not len(surface.faces):
        return Text(title, "The field has no inside, so there is no surface to show.")
    errors = None if truth is None else truth.distance(torch.from_numpy(surface.xyz)).abs().numpy() * placement.scale
    layer = mesh_layer("surface", placement.mesh_from_cube(surface), values=errors)
    caption = f"Extracted at resolution {_RESOLUTION}. `voxloom shape mesh` gives a finer mesh."
    upward = float(up == "x"), float(up == "y"), float(up == "z")
    return Scene(title, [layer], value_name="distance to the mesh", up=upward, caption=caption)


def annotated_mesh(
    field: Field,
    resolution: int,
    method: Method = "polynomial",
    radius: float | None = None,
    *,
    trim: bool | float | None = None,
) -> Mesh:
    """The surface, with `nx`, `ny`, `nz` and `mean_curvature` on its vertices."""
    mesh = field.mesh(resolution, trim=trim)
    normals = field.normals(mesh.xyz, method=method, radius=radius).float().numpy()
    curvature = field.mean_curvature(mesh.xyz, method=method, radius=radius).float().numpy()
    fields = {**dict(zip(("nx", "ny", "nz"), normals.T, strict=True)), "mean_curvature": curvature}
    return Mesh(mesh.xyz, mesh.faces, fields=fields, metres_per_unit=mesh.metres_per_unit)


def picture(
    field: Field, settings: RenderSettings, reference: Mesh | None = None, refined: Field | None = None
) -> np.ndarray:
    """The operators side by side, after a `reference` mesh and before the autodiff normals of a `refined` field."""
    placement, outline = field.placement, field.mesh(128)
    normals = {str(method): field.operators(method, settings.radius).normals for method in settings.methods}
    subjects = [field_subject(field.cube, normals)]
    if reference is not None:
        subjects.insert(0, mesh_subject(as_solid(reference, placement)[0].mesh, "mesh"))
    if refined is not None:
        require(refined.placement == placement, "The refined field is of another shape. Refine this one instead.")
        subjects.append(field_subject(refined.cube, {"refined": refined.operators("autodiff", None).normals}))
    return contact_sheet(subjects, placement.mesh_to_cube(outline).xyz, settings)
