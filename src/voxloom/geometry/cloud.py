"""A point cloud as its file holds it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from voxloom.errors import InputError
from voxloom.geometry.arrays import as_array, as_columns
from voxloom.geometry.metadata import ROW_BOUND, Metadata

_ISOLATION = 5.0
_FEWEST_IN_A_SCAN = 100


@dataclass(frozen=True, eq=False, init=False)
class PointCloud:
    """Every row of a cloud, valid or not, in the file's own units and position."""

    xyz: np.ndarray
    """(N, 3) float64."""
    colors: np.ndarray | None
    """(N, 3) float32 in 0..1."""
    fields: Mapping[str, np.ndarray]
    """Other values of each point. Each keeps the type that it has in the file."""
    metres_per_unit: float
    metadata: Metadata = field(repr=False)

    def __init__(
        self,
        xyz: Any,
        colors: Any = None,
        fields: Mapping[str, Any] | None = None,
        metres_per_unit: float = 1.0,
        metadata: Mapping[Any, Any] | None = None,
    ) -> None:
        fields = {name: as_array(values) for name, values in (fields or {}).items()}
        vars(self).update(
            xyz=as_columns(xyz, 3, np.float64, "xyz"),
            colors=None if colors is None else as_columns(colors, 3, np.float32, "colors"),
            fields=fields,
            metres_per_unit=metres_per_unit,
            metadata=metadata or {},
        )
        for name, values in [*fields.items(), ("colors", self.colors)]:
            if values is not None and tuple(values.shape[:1]) != (len(self),):
                raise InputError(f"'{name}' has shape {tuple(values.shape)}, but the cloud has {len(self)} points.")
        if not self.metres_per_unit > 0:
            raise InputError(f"metres_per_unit must be positive, not {self.metres_per_unit}.")

    def __len__(self) -> int:
        return len(self.xyz)

    @property
    def name(self) -> str:
        """What to call this cloud in a message."""
        return str(self.metadata.get("source", "the cloud"))

    @property
    def unit_lengths(self) -> np.ndarray:
        """(3,) metres in a unit of each axis. They differ from `metres_per_unit` in surveys that mix units."""
        return np.array(self.metadata.get("unit_lengths", (self.metres_per_unit,) * 3), np.float64)

    @cached_property
    def valid(self) -> np.ndarray:
        """(N,) bool: rows that take part in computations. They have a position, and are not flagged as withheld."""
        withheld = self.fields.get("withheld")
        if withheld is None or withheld.ndim != 1 or withheld.dtype.kind not in "biuf":
            return self.located
        return self.located & (withheld != 1)

    def valid_metres(self) -> np.ndarray:
        """(M, 3) the valid rows in metres, which is `xyz` itself if that needs no change."""
        xyz = self.xyz if self.valid.all() else self.xyz[self.valid]
        return xyz if (self.unit_lengths == 1).all() else xyz * self.unit_lengths

    @cached_property
    def located(self) -> np.ndarray:
        """(N,) bool: rows that are measurements, as against NaN, infinity and the (0, 0, 0) of a missing return."""
        xyz = self.xyz
        x, y, z = xyz.T
        finite = np.isfinite(x) & np.isfinite(y) & np.isfinite(z)
        zero = (x == 0) & (y == 0) & (z == 0)
        missing = self.metadata.get("zero_is_missing")
        if missing is None and zero.any():
            missing = _zeros_are_missing(xyz[finite & ~zero], int(zero.sum()))
        return finite & ~zero if missing else finite

    def select(self, rows: Any) -> "PointCloud":
        """The cloud of some rows, given as indices or a mask."""
        rows = as_array(rows)
        colors = None if self.colors is None else self.colors[rows]
        fields = {name: values[rows] for name, values in self.fields.items()}
        metadata = {key: value for key, value in self.metadata.items() if key not in ROW_BOUND}
        return PointCloud(self.xyz[rows], colors, fields, self.metres_per_unit, metadata)

    def with_fields(self, **fields: Any) -> "PointCloud":
        """The same points with fields added or replaced."""
        return replace(self, fields={**self.fields, **fields})


def as_cloud(points: Any) -> PointCloud:
    """`points` itself if it is a cloud; otherwise a cloud of an (N, 3) array in metres."""
    return points if isinstance(points, PointCloud) else PointCloud(points)


def _zeros_are_missing(others: np.ndarray, zeros: int) -> bool:
    """Tell a scanner's no-return marker from a real point that lies at the origin, such as a corner of a model.

    Markers repeat more often than real points do, or stand far from the surface that the rest sample.
    """
    if not len(others):
        return zeros > 1
    squared_range = np.einsum("ij,ij->i", others, others)
    nearest = squared_range.argmin()
    offsets = others - others[nearest]
    squared_gap = np.einsum("ij,ij->i", offsets, offsets)
    if zeros > np.count_nonzero(squared_gap == 0):
        return True
    gap = squared_gap[squared_gap > 0].min(initial=np.inf)
    return len(others) >= _FEWEST_IN_A_SCAN and bool(squared_range[nearest] > _ISOLATION**2 * gap)
