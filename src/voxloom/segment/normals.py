"""The normals that a model reads: a file's own, those of a mesh's faces, or estimated ones."""

import numpy as np

from voxloom.geometry.cloud import PointCloud
from voxloom.geometry.curvature import area_vectors
from voxloom.geometry.mesh import Mesh
from voxloom.io.columns import NORMALS, blocks
from voxloom.io.fields import find_field
from voxloom.ops.spatial import Tree, fit_planes, voxelize

_SPELLINGS = (NORMALS, ("normal_x", "normal_y", "normal_z"))
_NEIGHBOURS = 20
_EYE_HEIGHT = 1.5
_NEARLY_UNIT = 1e-3


def stored_normals(cloud: PointCloud) -> np.ndarray | None:
    """(N, 3) the normals in a cloud's fields, if it has any."""
    for names in _SPELLINGS:
        axes = [axis for name in names if (axis := find_field(cloud, name)) is not None]
        if len(axes) == 3:
            return np.stack(axes, axis=1, dtype=np.float32)
    return None


def normals_of(cloud: PointCloud, voxel_size: float) -> np.ndarray:
    """(M, 3) float32 unit normals of the valid points. Those that the cloud lacks are estimated."""
    normals = stored_normals(cloud)
    if normals is None:
        normals = _of_faces(cloud)
    normals = normals[cloud.valid]
    lengths = np.linalg.norm(normals, axis=1)
    known = np.isfinite(lengths) & (lengths > 0)
    rescaled = known & (np.abs(lengths - 1) > _NEARLY_UNIT)
    normals[rescaled] /= lengths[rescaled, None]
    if not known.all():
        normals[~known] = estimate_normals(cloud.valid_metres(), voxel_size)[~known]
    return normals


def _of_faces(cloud: PointCloud) -> np.ndarray:
    """(N, 3) the sum of the area vectors around each vertex, as Pointcept takes it; zero without faces."""
    faces = cloud.metadata.get("faces")
    if faces is None or faces.max(initial=0) >= len(cloud):
        return np.zeros((len(cloud), 3), np.float32)
    vectors = area_vectors(Mesh(cloud.xyz * cloud.unit_lengths, faces)).numpy()
    sums = np.stack([np.bincount(faces.ravel(), np.repeat(axis, 3), len(cloud)) for axis in vectors.T], axis=1)
    return (sums / np.linalg.norm(sums, axis=1, keepdims=True).clip(min=1e-300)).astype(np.float32)


def estimate_normals(xyz: np.ndarray, voxel_size: float) -> np.ndarray:
    """(N, 3) normals of (N, 3) upright points in metres. They face someone who stands in the middle of the cloud.

    Planes are fitted to one point of each voxel, or else a dense scan would give the slope of its noise.
    """
    low, high = np.quantile(xyz, [0.01, 0.99], axis=0)
    local = xyz - [*(low + high)[:2] / 2, low[2] + _EYE_HEIGHT]
    cells = voxelize(local, voxel_size)
    kept = local[cells.first.numpy()]
    tree, normals = Tree(kept), np.empty((len(kept), 3), np.float32)
    for rows in blocks(len(kept)):
        normals[rows] = fit_planes(kept, tree.query(kept[rows], _NEIGHBOURS)[1])[0]
    normals[np.einsum("ij,ij->i", normals, kept) > 0] *= -1
    return normals[cells.inverse.numpy()]
