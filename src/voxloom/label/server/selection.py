"""The points under a lasso or a brush. The page holds only a sample, so they are found here, among all of them."""

from collections.abc import Sequence
from typing import Annotated

import msgspec
import numpy as np
from PIL import Image, ImageDraw

from voxloom.viewer.layer import Layer

Number = Annotated[float, msgspec.Meta(ge=-1e30, le=1e30)]
Vector = tuple[Number, Number, Number]
Row = tuple[Number, Number, Number, Number]
Pixel = Annotated[float, msgspec.Meta(ge=0, le=8192)]


class Slab(msgspec.Struct):
    """The points whose product with `normal` is in a range. JSON has null for an infinite end."""

    normal: Vector
    low: Number
    high: Number | None

    def touches(self, low: np.ndarray, high: np.ndarray) -> bool:
        middle, half = (low + high) @ self.normal / 2, (high - low) @ np.abs(self.normal) / 2
        return bool(middle + half >= self.low and (self.high is None or middle - half <= self.high))

    def holds(self, xyz: np.ndarray) -> np.ndarray:
        across = xyz @ self.normal
        return (across >= self.low) & (across <= (np.inf if self.high is None else self.high))


class Lasso(msgspec.Struct, tag="lasso"):
    """All that appears inside an outline, at any depth."""

    outline: Annotated[list[tuple[Pixel, Pixel]], msgspec.Meta(min_length=3, max_length=10_000)]
    eye: Vector
    projection: tuple[Row, Row, Row]
    """It takes a point's offset from the eye to homogeneous pixels."""


class Brush(msgspec.Struct, tag="brush"):
    """All that lies in some balls, each a centre and a radius."""

    balls: Annotated[list[Row], msgspec.Meta(max_length=2000)]


def rows_under(layer: Layer, shape: Lasso | Brush, slabs: Sequence[Slab]) -> np.ndarray:
    """The sorted rows of the file whose points are in a shape, and in every slab."""
    inside = _Outline(shape) if isinstance(shape, Lasso) else _Balls(shape)

    def is_touched(node: np.void) -> bool:
        low, high = layer.box(node["low"], node["high"])
        return all(slab.touches(low, high) for slab in slabs) and inside.touches(low, high)

    found = [np.empty(0, np.int64)]
    for node in layer.index.walk(is_touched):
        records = layer.index.records(node)
        xyz = layer.world(records["xyz"])
        kept = inside.holds(xyz)
        for slab in slabs:
            kept &= slab.holds(xyz)
        found.append(records["row"][kept])
    return np.unique(np.concatenate(found))


class _Outline:
    def __init__(self, lasso: Lasso) -> None:
        width, height = (np.max(lasso.outline, axis=0).astype(int) + 1).tolist()
        mask = Image.new("1", (width, height))
        ImageDraw.Draw(mask).polygon(lasso.outline, fill=1)
        self._mask, self._eye, self._projection = np.asarray(mask), lasso.eye, np.array(lasso.projection)

    def touches(self, low: np.ndarray, high: np.ndarray) -> bool:
        """The page sends the sides of the outline's frustum as slabs."""
        return True

    def holds(self, xyz: np.ndarray) -> np.ndarray:
        x, y, w = ((xyz - self._eye) @ self._projection[:, :3].T + self._projection[:, 3]).T
        height, width = self._mask.shape
        kept = (x >= 0) & (x < (width - 1e-6) * w) & (y >= 0) & (y < (height - 1e-6) * w)
        kept[kept] = self._mask[(y[kept] / w[kept]).astype(int), (x[kept] / w[kept]).astype(int)]
        return kept


class _Balls:
    def __init__(self, brush: Brush) -> None:
        self._balls = np.array(brush.balls).reshape(-1, 4)

    def touches(self, low: np.ndarray, high: np.ndarray) -> bool:
        return len(self._near(low, high)) > 0

    def holds(self, xyz: np.ndarray) -> np.ndarray:
        kept = np.zeros(len(xyz), bool)
        for ball in self._near(xyz.min(axis=0, initial=np.inf), xyz.max(axis=0, initial=-np.inf)):
            offsets = xyz - ball[:3]
            kept |= np.einsum("ij,ij->i", offsets, offsets) <= ball[3] ** 2
        return kept

    def _near(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        centres, radii = self._balls[:, :3], self._balls[:, 3]
        return self._balls[np.linalg.norm(centres - centres.clip(low, high), axis=1) <= radii]
