"""What a field is fitted to, or scored against."""

from voxloom.datasets.simulated.shapes import open_shape
from voxloom.geometry.cloud import PointCloud
from voxloom.geometry.mesh import Mesh
from voxloom.io.points import read_geometry


def open_source(data: str) -> Mesh | PointCloud:
    """A file's mesh, or its points if it has no faces; or a simulated mesh."""
    if data.partition(":")[0] in ("", "simulated"):
        return open_shape(data)
    found = read_geometry(data)
    return found.vertices() if isinstance(found, Mesh) and not len(found.faces) else found
