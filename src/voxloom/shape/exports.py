"""What `shape mesh` and `shape render` make of a field."""

import numpy as np

from voxloom.config import require
from voxloom.geometry.mesh import Mesh
from voxloom.shape.derivatives import Method
from voxloom.shape.model import Field
from voxloom.shape.render import RenderSettings, contact_sheet, field_subject, mesh_subject
from voxloom.shape.solid import as_solid


def annotated_mesh(field: Field, resolution: int, method: Method = "polynomial", radius: float | None = None) -> Mesh:
    """The surface, with `nx`, `ny`, `nz` and `mean_curvature` on its vertices."""
    mesh = field.mesh(resolution)
    normals = field.normals(mesh.xyz, method=method, radius=radius).float().numpy()
    curvature = field.mean_curvature(mesh.xyz, method=method, radius=radius).float().numpy()
    fields = {**dict(zip(("nx", "ny", "nz"), normals.T, strict=True)), "mean_curvature": curvature}
    return Mesh(mesh.xyz, mesh.faces, fields=fields, metres_per_unit=mesh.metres_per_unit)


def picture(
    field: Field, settings: RenderSettings, reference: Mesh | None = None, refined: Field | None = None
) -> np.ndarray:
    """The operators side by side, after a `reference` mesh and before the autodiff normals of a `refined` field."""
    placement, outline = field._placement, field.mesh(128)
    normals = {str(method): field._operators(method, settings.radius).normals for method in settings.methods}
    subjects = [field_subject(field._cube, normals)]
    if reference is not None:
        subjects.insert(0, mesh_subject(as_solid(reference, placement)[0].mesh, "mesh"))
    if refined is not None:
        require(refined._placement == placement, "The refined field is of another shape. Refine this one instead.")
        subjects.append(field_subject(refined._cube, {"refined": refined._operators("autodiff", None).normals}))
    return contact_sheet(subjects, placement.mesh_to_cube(outline).xyz, settings)
