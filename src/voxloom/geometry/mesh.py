"""A triangle mesh as its file holds it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from voxloom.errors import InputError
from voxloom.geometry.arrays import as_columns
from voxloom.geometry.cloud import PointCloud
from voxloom.geometry.metadata import Metadata


@dataclass(frozen=True, eq=False, init=False)
class Mesh:
    """Vertices in the file's own order, units and position, and triangles that run anticlockwise seen from outside."""

    xyz: np.ndarray
    """(V, 3) float64."""
    faces: np.ndarray
    """(F, 3) int64 indices of vertices."""
    colors: np.ndarray | None
    """(V, 3) float32 in 0..1."""
    fields: Mapping[str, np.ndarray]
    """Other values of each vertex, such as `label`, or `nx`, `ny` and `nz`."""
    metres_per_unit: float
    metadata: Metadata = field(repr=False)

    def __init__(
        self,
        xyz: Any,
        faces: Any,
        colors: Any = None,
        fields: Mapping[str, Any] | None = None,
        metres_per_unit: float = 1.0,
        metadata: Mapping[Any, Any] | None = None,
    ) -> None:
        vertices = PointCloud(xyz, colors, fields, metres_per_unit, metadata)
        vars(self).update(vars(vertices), faces=as_columns(faces, 3, np.int64, "faces"))
        if len(self.faces) and not 0 <= self.faces.min() <= self.faces.max() < len(vertices):
            raise InputError(f"The faces of {self.name} refer to vertices that are not among its {len(vertices)}.")

    @property
    def name(self) -> str:
        """What to call this mesh in a message."""
        return str(self.metadata.get("source", "the mesh"))

    def vertices(self) -> PointCloud:
        """The vertices alone, with their colours and fields."""
        metadata = {**self.metadata, "zero_is_missing": False, "faces": self.faces}
        return PointCloud(self.xyz, self.colors, self.fields, self.metres_per_unit, metadata)

    def is_watertight(self) -> bool:
        """Whether every edge joins exactly two triangles, once vertices at the same position count as one."""
        faces = distinct_rows(self.xyz)[1][self.faces]
        faces = faces[(faces != np.roll(faces, 1, axis=1)).all(axis=1)]
        ends = np.roll(faces, 1, axis=1)
        _, uses = np.unique(np.minimum(faces, ends) * len(self.xyz) + np.maximum(faces, ends), return_counts=True)
        return len(faces) > 0 and bool((uses == 2).all())


def with_faces(vertices: PointCloud, faces: Any) -> Mesh:
    """The mesh of a cloud's points and some (F, 3) faces."""
    return Mesh(vertices.xyz, faces, vertices.colors, vertices.fields, vertices.metres_per_unit, vertices.metadata)


def distinct_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each distinct row of an (N, C) array first occurs, in that order; and (N,) which of them each row is."""
    order = np.lexsort(rows.T)
    starts = np.ones(len(rows), bool)
    starts[1:] = (rows[order[1:]] != rows[order[:-1]]).any(axis=1)
    first = order[starts]
    inverse = np.empty(len(rows), np.int64)
    inverse[order] = first.argsort().argsort()[starts.cumsum() - 1]
    return np.sort(first), inverse
