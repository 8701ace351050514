"""Dropping the small, loose pieces of a mesh."""

import numpy as np

from voxloom.geometry.connectivity import pieces
from voxloom.geometry.mesh import Mesh, with_faces

_SMALLEST_CONFIRMED, _CONFIRMED_SHARE = 12, 0.9
"""A piece with fewer vertices is a voxel or two, and is never more than noise."""


def without_specks(mesh: Mesh, smallest: int, confirmed: np.ndarray | None = None) -> Mesh:
    """Less its connected pieces of under `smallest` vertices, unless those are (V,) `confirmed`. The largest stays."""
    piece = pieces(mesh)
    sizes = np.bincount(piece)
    stays = sizes >= min(smallest, sizes.max())
    if confirmed is not None:
        stays |= (sizes >= _SMALLEST_CONFIRMED) & (np.bincount(piece, confirmed) >= _CONFIRMED_SHARE * sizes)
    kept = stays[piece]
    new_index = kept.cumsum() - 1
    return with_faces(mesh.vertices().select(kept), new_index[mesh.faces[kept[mesh.faces[:, 0]]]])
