"""Still pictures of a mesh."""

from collections.abc import Sequence

import numpy as np
import torch
from torch.nn import functional

from voxloom.geometry.camera import Camera
from voxloom.geometry.curvature import face_normals
from voxloom.geometry.mesh import Mesh
from voxloom.io.fields import shown_labels
from voxloom.ops.raster import rasterize


def shaded(mesh: Mesh, camera: Camera, palette: Sequence[tuple[int, int, int]] = ()) -> np.ndarray:
    """(H, W, 3) uint8, lit from the camera: in the palette's colours if the mesh has labels, and otherwise grey."""
    pixels = torch.full((camera.height, camera.width, 3), 255.0, dtype=torch.float64)
    xyz, faces = torch.from_numpy(mesh.xyz), torch.from_numpy(mesh.faces)
    _, face = rasterize(xyz, faces, camera)
    corners = faces[face[face >= 0]]
    normals = face_normals(mesh)[face[face >= 0]]
    gazes = functional.normalize(camera.position - xyz[corners[:, 0]])
    if not palette or (labels := shown_labels(mesh.fields)) is None:
        labels = np.full(len(mesh.xyz), -1)
    colors = torch.tensor([*palette, (220, 220, 220)])[torch.from_numpy(labels).long()[corners[:, 0]]]
    pixels[face >= 0] = colors * (0.3 + 0.7 * (normals * gazes).sum(dim=1, keepdim=True).abs())
    return pixels.to(torch.uint8).numpy()
